"""Runs a `forward` so that torch.export can trace it, and notes what the trace will not show."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch.utils.checkpoint import CheckpointFunction

from kerf.pytorch.origins import note_origin

_TORCH, _LIBRARIES = (f"{folder}/" for folder in Path(torch.__file__).parents[:2])


@dataclass
class Unseen:
    # What has a backward of its own: autograd functions, and hooks.
    backwards: set[str] = field(default_factory=set)
    # The conditions on sizes that code outside PyTorch found true.
    branches: set[Any] = field(default_factory=set)
    # Those that must hold for a size of 1 too. Tracing takes a size to be at least 2, and so keeps
    # no guard for `len(x) > 1`. An installed library asks that only in order to save work.
    own_branches: set[Any] = field(default_factory=set)


@contextmanager
def watched(module: torch.nn.Module, unseen: Unseen) -> Iterator[None]:
    apply, decide = torch.autograd.Function.apply.__func__, torch.SymBool.__bool__

    def note_function(function: type, *arguments: Any, **keywords: Any) -> Any:
        if function is CheckpointFunction:
            # It would run its body without gradients. The plan says what is recomputed.
            body, _, *inputs = arguments
            return body(*inputs)
        if not function.__module__.startswith("torch."):
            unseen.backwards.add(function.__name__)
        return apply(function, *arguments, **keywords)

    def note_branch(condition: Any) -> bool:
        taken: bool = decide(condition)
        # A symbolic number asks for its own truth from torch/__init__.py.
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if not (file := next(file for file in files if file != torch.__file__)).startswith(_TORCH):
            formula = condition.node.expr if taken else sympy.Not(condition.node.expr)
            unseen.branches.add(formula)
            if not file.startswith(_LIBRARIES):
                unseen.own_branches.add(formula)
        return taken

    for name, part in (*module.named_modules(), *module.named_parameters()):
        if part._backward_hooks or getattr(part, "_backward_pre_hooks", None):
            unseen.backwards.add(f"a hook on {name or 'the model'}")
    with ExitStack() as stack:
        for owner, name, replacement in (
            # Two shortcuts that read values or call kernels of their own.
            (torch.backends.mha, "get_fastpath_enabled", lambda: False),
            (torch.nn.modules.transformer, "_detect_is_causal_mask", _causal_only_if_told),
            (torch.autograd.Function, "apply", classmethod(note_function)),
            (torch.SymBool, "__bool__", note_branch),
        ):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.enter_context(_symbolic_lengths(module))
        stack.enter_context(torch.fx.traceback.preserve_node_meta())
        stack.enter_context(_TensorMethods(unseen))
        yield


class _TensorMethods(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees each call first. Some go around autograd or need a value, and would escape the trace."""

    def __init__(self, unseen: Unseen) -> None:
        super().__init__()
        self.unseen = unseen
        self._drawn: torch.Tensor | None = None

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        note_origin()
        if function is torch.Tensor.register_hook:
            self.unseen.backwards.add("a hook on a tensor")
        elif function == torch.Tensor.data.__get__:
            return args[0].detach()
        elif function == torch.Tensor.data.__set__:
            args[0].detach().copy_(args[1].detach())
            return None
        elif function is torch.Tensor.lt and args[0] is self._drawn and _is_zero(args[1]):
            # `if torch.rand([]) < rate` skips a layer, and at the usual rate of 0 never does.
            return torch.tensor(False)
        result = function(*args, **(kwargs or {}))
        if function is torch.rand and not result.dim():
            self._drawn = result
        return result


def _is_zero(rate: object) -> bool:
    return isinstance(rate, int | float) and rate == 0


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
