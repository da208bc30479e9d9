"""Runs torch.export on a module as it is, with the batch and the sequence as symbols."""

import inspect
import io
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from kerf.errors import ExportError
from kerf.pytorch.inputs import Input
from kerf.pytorch.outputs import name_results
from kerf.pytorch.sizes import BATCH, SEQUENCE
from kerf.pytorch.watching import Unseen, watched


@dataclass(frozen=True)
class Trace:
    program: Any
    inputs: list[Input]
    # The name of each result of the program.
    results: list[str]
    unseen: Unseen


class _Wrapper(torch.nn.Module):  # type: ignore[misc]
    """Takes tensors and gives tensors, whatever types the module uses."""

    def __init__(self, module: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        # Its name here is origins.PREFIX.
        self.module, self.call = module, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(tensors)


def trace(module: torch.nn.Module, inputs: list[Input], options: Mapping[str, Any]) -> Trace:
    options = dict(options)
    # A cache of keys serves generation, and would only add results.
    if "use_cache" in inspect.signature(module.forward).parameters:
        options.setdefault("use_cache", False)
    # Some code cannot take a symbol for a size, as when it is the key of a dict.
    for symbolic in ((BATCH, SEQUENCE), (BATCH,), ()):
        try:
            return _export(module, inputs, options, symbolic)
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


def _export(
    module: torch.nn.Module,
    inputs: list[Input],
    options: Mapping[str, Any],
    symbolic: Collection[Any],
) -> Trace:
    results: list[str] = []
    unseen = Unseen()

    def call(tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        buffers = dict(module.named_buffers())
        arguments = {each.name: x for each, x in zip(inputs, tensors, strict=True)}
        with watched(module, unseen):
            named = name_results(module(**arguments, **options))
        results[:] = named
        # torch.export would forget `self.buffer = value`, but keeps a write in place.
        for name, old in buffers.items():
            new = module.get_buffer(name)
            if new is not old and new is not None and new.shape == old.shape:
                old.copy_(new.detach())
        return tuple(named.values())

    dynamic = tuple(
        {dim: torch.export.Dim.AUTO for tag, dim in each.tags.items() if tag in symbolic}
        for each in inputs
    )
    with _quietly(), torch.enable_grad():
        program = torch.export.export(
            _Wrapper(module, call),
            # Two inputs that are one tensor would become one input.
            tuple(each.example.clone() for each in inputs),
            dynamic_shapes={"tensors": dynamic} if inputs else None,
            strict=False,
        )
    return Trace(program, inputs, results, unseen)


@contextmanager
def _quietly() -> Iterator[None]:
    """When it fails, torch.export prints the graph and logs tracebacks, which bury the error."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with redirect_stderr(io.StringIO()) as notes, warnings.catch_warnings():
            # An nn.LSTM notes its own weights in a list, which the export then puts back.
            warnings.filterwarnings("ignore", ".*_flat_weights")
            yield
    finally:
        logging.disable(disabled)
    sys.stderr.write(notes.getvalue())
