"""Runs torch.export on a module as it is, with the batch and the sequence as symbols."""

import inspect
import io
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from kerf.errors import ExportError, ExportWarning
from kerf.pytorch.inputs import Input
from kerf.pytorch.sizes import BATCH, SEQUENCE

# The traced module holds the user's under this name.
PREFIX = "module."
LOSS = "loss"


@dataclass(frozen=True)
class Trace:
    program: Any
    inputs: list[Input]
    # The name of each result of the program.
    results: list[str]


class _Wrapper(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors and gives tensors, whatever types the module uses."""

    def __init__(self, module: torch.nn.Module, names: list[str], options: dict[str, Any]) -> None:
        super().__init__()
        self.module = module
        # A closure, since torch.export undoes a forward's changes to attributes.
        results: list[str] = []
        self.results: Callable[[], list[str]] = lambda: results

        def call(tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            buffers = dict(module.named_buffers())
            named = _name_results(module(**dict(zip(names, tensors, strict=True)), **options))
            results[:] = named
            # torch.export would forget `self.buffer = value`, but keeps a write in place.
            for name, old in buffers.items():
                new = module.get_buffer(name)
                if new is not old and new is not None and new.shape == old.shape:
                    old.copy_(new.detach())
            return tuple(named.values())

        self.call = call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(tensors)


def trace(module: torch.nn.Module, inputs: list[Input], options: Mapping[str, Any]) -> Trace:
    options = dict(options)
    # A cache of keys serves generation, and would only add results.
    if "use_cache" in inspect.signature(module.forward).parameters:
        options.setdefault("use_cache", False)
    wrapper = _Wrapper(module, [each.name for each in inputs], options)
    # Some code cannot take a symbol for a size, as when it is the key of a dict.
    for symbolic in ((BATCH, SEQUENCE), (BATCH,), ()):
        try:
            return Trace(_export(wrapper, inputs, symbolic), inputs, wrapper.results())
        except ExportError:
            raise
        except GuardOnDataDependentSymNode as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = next((frame for frame in frames[::-1] if frame.name == "forward"), frames[-1])
            raise ExportError(
                f"{line.filename}:{line.lineno}: torch.export cannot trace a branch or a loop that "
                "depends on a tensor's values; use torch.where or a mask"
            ) from error
        except Exception as error:
            failure = error
    reason = next(iter(str(failure).strip().splitlines()), "")
    raise ExportError(
        f"torch.export cannot trace {type(module).__name__}: {type(failure).__name__}: {reason}"
    ) from failure


def _export(wrapper: _Wrapper, inputs: list[Input], symbolic: Collection[Any]) -> Any:
    dynamic = tuple(
        {dim: torch.export.Dim.AUTO for tag, dim in each.tags.items() if tag in symbolic}
        for each in inputs
    )
    # When it fails, torch.export prints the graph so far, which would bury the error.
    with redirect_stderr(io.StringIO()) as notes, _traceable(), _symbolic_lengths(wrapper.module):
        program = torch.export.export(
            wrapper,
            # Two inputs that are one tensor would become one input.
            tuple(each.example.clone() for each in inputs),
            dynamic_shapes={"tensors": dynamic} if inputs else None,
            strict=False,
        )
    sys.stderr.write(notes.getvalue())
    return program


def _name_results(result: Any) -> dict[str, torch.Tensor]:
    """The tensors in what `forward` returned. The loss is called that, or is the first scalar."""
    named = dict(_tensors_in(result, ""))
    if not named:
        raise ExportError(f"forward returned {type(result).__name__}, with no tensor in it")
    if LOSS in named:
        if named[LOSS].numel() != 1:
            raise ExportError(f"the loss must be a scalar, but has rank {named[LOSS].dim()}")
        return named
    unnamed = [name for name in named if not name or name.isdigit()]
    scalars = (
        name for name in unnamed if not named[name].dim() and named[name].is_floating_point()
    )
    names = {name: f"output.{name}".rstrip(".") for name in unnamed} | {next(scalars, None): LOSS}
    return {names.get(name, name): tensor for name, tensor in named.items()}


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    if isinstance(value, tuple | list):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif not name and not isinstance(value, Mapping):
        fields = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ()), LOSS]
        value = {field: getattr(value, field, None) for field in fields}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _tensors_in(part, f"{name}.{key}" if name else str(key))


@contextmanager
def _traceable() -> Iterator[None]:
    """Switches off PyTorch's shortcuts that read values or call kernels of their own."""
    functions: set[str] = set()
    apply = torch.autograd.Function.apply.__func__

    def note_and_apply(function: type, *arguments: Any, **keywords: Any) -> Any:
        if not function.__module__.startswith("torch."):
            functions.add(function.__name__)
        return apply(function, *arguments, **keywords)

    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        # An nn.LSTM notes its own weights in a list, which the export then puts back.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*_flat_weights")
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        for owner, name, replacement in (
            # It only looks for a hint, which the exporter finds for itself.
            (torch.nn.modules.transformer, "_detect_is_causal_mask", _causal_only_if_told),
            (torch.autograd.Function, "apply", classmethod(note_and_apply)),
        ):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield
    if functions:
        message = "torch.export drops a custom backward, so Kerf differentiates the forward of "
        warnings.warn(message + ", ".join(sorted(functions)), ExportWarning, stacklevel=1)


def _causal_only_if_told(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    return is_causal is True


@contextmanager
def _symbolic_lengths(module: torch.nn.Module) -> Iterator[None]:
    """Python's `len` must give an int, so `len(x)` would fix the batch. This shadows it."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)

    with ExitStack() as stack:
        for part in module.modules():
            names = getattr(inspect.unwrap(part.forward), "__globals__", {"len": len})
            if "len" not in names and not names.get("__name__", "").startswith("torch."):
                names["len"] = length
                stack.callback(names.pop, "len")
        yield
