"""Runs a module's own code on split parameters.

A value that every rank of the tensor axis holds whole is a plain tensor, and only a split value is
a DTensor. Where the two meet, the whole one is declared replicated, which makes autograd sum its
gradient over the ranks. So a norm's weight inside attention, or a table that is also the head,
needs no rule of its own. An op that is not known to work on pieces gets whole operands, and is
still right.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kerf.errors import InputError

type Function = Callable[..., Any]

INQUIRIES = {
    *("get", "set", "len", "hash", "repr", "size", "dim", "numel", "stride", "element_size"),
    *("is_contiguous", "is_floating_point", "is_complex", "register_hook", "requires_grad"),
}
PRODUCTS = {"linear", "addmm", "mm", "bmm", "baddbmm", "matmul", "einsum"}
CUTS = {"split", "chunk", "getitem"}
# With these, the ops that PyTorch tags as pointwise.
ON_PIECES = {
    *PRODUCTS,
    *CUTS,
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "contiguous"),
    *("t", "transpose", "permute", "cat", "stack", "unbind", "detach", "view_as"),
    *("to", "type_as", "float", "bfloat16", "half", "dropout", "truediv"),
    *("embedding", "layer_norm", "rms_norm", "softmax", "mean", "sum"),
}


@functools.cache
def _is_pointwise(name: str) -> bool:
    op = getattr(torch.ops.aten, name, None)
    overloads: list[str] = getattr(op, "overloads", list)()
    return any(torch.Tag.pointwise in getattr(op, each).tags for each in overloads)


@functools.cache
def _read_name(name: str) -> tuple[str, bool]:
    """The op's plain name, and whether it writes to its first operand."""
    plain = name.strip("_")
    if not name.startswith("__"):
        return plain, name.endswith("_")
    if plain[0] in "ir" and (plain[1:] in ON_PIECES or _is_pointwise(plain[1:])):
        return plain[1:], plain[0] == "i"
    return plain, plain == "setitem"


def _is_split(value: Any) -> bool:
    return isinstance(value, DTensor) and not value.placements[0].is_replicate()


def _whole(value: DTensor) -> torch.Tensor:
    # What DTensor hands out is a view that autograd forbids writing to.
    return value.full_tensor().clone() if _is_split(value) else value.to_local()


class Computation(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, mesh: DeviceMesh, sequence_parallel: bool) -> None:
        super().__init__()
        self.mesh = mesh
        self.sequence_parallel = sequence_parallel
        # For each scope that is open, whether the module's own code runs in it.
        self.scopes: list[bool] = []
        # The last operand of a product, its version, and what it became.
        self.shared: tuple[torch.Tensor, int, DTensor] | None = None

    def wrap(self, forward: Function) -> Function:
        """The outermost call, which may be a recomputation, gives whole results."""

        @functools.wraps(forward)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            with self._scope() as is_outermost:
                result = forward(*args, **kwargs)
            return tree_map_only(DTensor, _whole, result) if is_outermost else result

        return wrapped

    def spare_hooks(self, module: torch.nn.Module) -> None:
        """FSDP's hooks have DTensors of their own, which must reach PyTorch as they are."""

        def close(*_: Any) -> None:
            self.scopes.pop()

        module.register_forward_pre_hook(lambda *_: self.scopes.append(False), prepend=True)
        module.register_forward_hook(close, always_call=True)

    @contextmanager
    def _scope(self) -> Iterator[bool]:
        with ExitStack() as stack:
            if is_outermost := not any(self.scopes):
                stack.enter_context(self)
                stack.callback(setattr, self, "shared", None)
            self.scopes.append(True)
            stack.callback(self.scopes.pop)
            yield is_outermost

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name, writes = _read_name(function.__name__)
        if not self.scopes[-1] or name in INQUIRIES:
            return function(*args, **kwargs)
        operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if not any(isinstance(x, DTensor) for x in operands):
            return function(*args, **kwargs)

        if name == "cat" and args:
            # A cache starts as such a tensor, which only PyTorch's own `cat` skips.
            args = ([x for x in args[0] if x.shape != (0,)] or args[0], *args[1:])

        def call(convert: Function, kind: type = torch.Tensor) -> Any:
            given, named = tree_map_only(kind, convert, (args, kwargs))
            return function(*given, **named)

        writes = writes or kwargs.get("inplace", False)
        if writes and _is_split(args[0]):
            if name not in {"dropout", "truediv"} and not _is_pointwise(name):
                raise InputError(
                    f"kerf.parallelize cannot apply {function.__name__} in place to a value that "
                    "tp splits; make a new tensor there, or plan with tp=1"
                )
            return call(lambda x: x if x is args[0] else self._operand(x))
        if writes or not any(map(_is_split, operands)):
            return call(_whole, DTensor)
        if name == "scaled_dot_product_attention" and _splits_heads(args[:3], operands[3:]):
            return DTensor.from_local(call(DTensor.to_local, DTensor), self.mesh, [Shard(1)])
        is_lookup = name == "getitem" and len(operands) > 1
        if (name in ON_PIECES or _is_pointwise(name)) and not is_lookup:
            try:
                result = call(self._factor if name in PRODUCTS else self._operand)
            except torch.OutOfMemoryError:
                raise
            except (IndexError, RuntimeError):
                # DTensor has no way for these placements. A real fault comes again below.
                pass
            else:
                if name in CUTS:
                    result = tree_map_only(DTensor, lambda x: self._split_as(x, args[0]), result)
                return tree_map_only(DTensor, self._settle, result)
        if any(isinstance(x, torch.nn.Parameter) and _is_split(x) for x in operands):
            warnings.warn(f"{name} gathers its split weights, so tp saves it no time", stacklevel=1)
        return call(_whole, DTensor)

    def _operand(self, value: torch.Tensor) -> DTensor:
        if not isinstance(value, DTensor):
            return DTensor.from_local(value, self.mesh, [Replicate()])
        # This moves nothing, but gives a parameter's gradient the parameter's placement.
        return value.redistribute(placements=value.placements) if value.is_leaf else value

    def _factor(self, value: torch.Tensor) -> DTensor:
        """Products that follow each other on one value share its gather and its gradient's sum."""
        is_along_sequence = (
            self.sequence_parallel
            and _is_split(value)
            and (value.ndim, value.placements[0]) == (3, Shard(1))
        )
        if isinstance(value, DTensor) and not is_along_sequence:
            return self._operand(value)

        def replicated() -> DTensor:
            return self._operand(value).redistribute(placements=[Replicate()])

        if value.is_leaf or not torch.is_grad_enabled():
            return replicated()
        if not self.shared or self.shared[0] is not value or self.shared[1] != value._version:
            self.shared = value, value._version, replicated()
        return self.shared[2]

    def _divides(self, value: DTensor, dim: int) -> bool:
        return bool(value.shape[dim] % self.mesh.size() == 0)

    def _split_as(self, part: DTensor, fused: DTensor) -> DTensor:
        """Cutting a fused product's result gathers it. Its parts are then shared out again."""
        dim = fused.placements[0].dim
        if _is_split(part) or part.ndim != fused.ndim or not self._divides(part, dim):
            return part
        return part.redistribute(placements=[Shard(dim)])

    def _settle(self, value: DTensor) -> torch.Tensor:
        """Leaves a result evenly split along one dimension, or else whole."""
        placement = value.placements[0]
        if type(placement) is Shard and self._divides(value, placement.dim):
            return value
        is_sum_of_rows = placement.is_partial() and value.ndim == 3
        if self.sequence_parallel and is_sum_of_rows and self._divides(value, 1):
            return value.redistribute(placements=[Shard(1)])
        return value.full_tensor().clone()


def _splits_heads(qkv: list[Any], masks: list[torch.Tensor]) -> bool:
    """Whether each rank can attend with its own heads."""
    return (
        len(qkv) == 3
        and all(_is_split(x) and (x.ndim, x.placements[0]) == (4, Shard(1)) for x in qkv)
        and not any(isinstance(x, DTensor) or x.requires_grad for x in masks)
        and all(x.shape[-3:-2].numel() == 1 for x in masks)
    )
