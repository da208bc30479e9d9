"""What PyTorch knows of its ops: their arguments, their functional forms, their decompositions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@cache
def name_of(op: Any) -> str:
    """As the table has it: "relu", "add.Tensor"."""
    return str(op).removeprefix("aten.").removesuffix(".default")


def positional(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Every argument of the op's schema, in order."""
    rest = op._schema.arguments[len(args) :] if hasattr(op, "_schema") else []
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def written_arguments(op: Any, arguments: Sequence[Any]) -> list[Any]:
    declared = op._schema.arguments if hasattr(op, "_schema") else []
    return [
        value for each, value in zip(declared, arguments, strict=False) if each.is_write and value
    ]


@cache
def functional_form(op: Any) -> Any:
    """`relu` for `relu_` and `div` for `div.out`; `op` itself unless it changes one argument."""
    declared = op._schema.arguments if hasattr(op, "_schema") else []
    written = [argument for argument in declared if argument.is_write]
    if len(written) != 1 or not (written[0].is_out or written[0].name == declared[0].name):
        return op
    name = op._schema.name.removeprefix("aten::")
    name = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None)
    overloads = (getattr(packet, overload) for overload in packet.overloads()) if packet else ()
    types = [str(argument.type) for argument in declared if not argument.is_out]
    return next(
        (other for other in overloads if [str(a.type) for a in other._schema.arguments] == types),
        op,
    )


@dataclass(frozen=True)
class Step:
    op: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any


class Recording(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.result: Any = None

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        self.steps.append(Step(op, args, kwargs or {}, result))
        return result


def decompose(op: Any, arguments: list[Any]) -> Recording | None:
    """The simpler ops that PyTorch would run for `op` on these fake tensors, if it has any."""
    if not hasattr(op, "_schema"):
        return None
    function = op.decompose if op._can_decompose() else torch._decomp.decomposition_table.get(op)
    modes = (leaf.fake_mode for leaf in tree_leaves(arguments) if hasattr(leaf, "fake_mode"))
    fake_mode = next(modes, None)
    if function is None or fake_mode is None:
        return None
    pairs = zip(op._schema.arguments, arguments, strict=True)
    keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    # In inference mode the recording sees a composite op itself, and the table may have that.
    with (
        torch.inference_mode(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
        enable_python_dispatcher(),
        fake_mode,
        Recording() as recording,
    ):
        try:
            recording.result = function(*arguments[: len(arguments) - len(keywords)], **keywords)
        except (NotImplementedError, RuntimeError):
            # It covers only some uses of the op, or needs the tensors' values.
            return None
    return None if recording.result is NotImplemented else recording
