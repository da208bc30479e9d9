"""Computes the values that depend on no input and no weight, such as positions and masks."""

from collections.abc import Callable
from typing import Any

import torch

from kerf.pytorch.graph import Node, in_order
from kerf.pytorch.sizes import Binding, bind

DTYPES = {"f32": torch.float32, "i32": torch.int32, "i1": torch.bool}

_SAME_IN_TORCH = "abs add cos div erf exp expm1 floor log log1p mul neg pow rsqrt sin sqrt sub tanh"
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH.split()},
    "compare": lambda a, b, predicate: getattr(torch, predicate)(a, b),
    "copy": lambda x: x,
    "max": torch.maximum,
    "min": torch.minimum,
    "quotient": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "select": torch.where,
}

# A larger value is not worth knowing, and may not fit in memory.
MOST_ELEMENTS = 2**25


class UnknownValueError(Exception):
    pass


def evaluate(root: Node, binding: Binding) -> torch.Tensor:
    if root.source:
        raise UnknownValueError
    values: dict[Node, torch.Tensor] = {}
    for node in in_order([root]):
        shape = torch.Size(bind(size, binding) for size in node.shape)
        if shape.numel() > MOST_ELEMENTS:
            raise UnknownValueError
        value = _compute(node, [values[operand] for operand in node.operands], shape, binding)
        values[node] = value.to(DTYPES[node.element]).expand(shape)
    return values[root]


def _compute(node: Node, operands: list[torch.Tensor], shape: torch.Size, binding: Binding) -> Any:
    attributes = node.attributes
    if node.op in ELEMENTWISE:
        pairs = zip(operands, node.indices, strict=False)
        spread = (_spread(operand, own, node.indices[-1]) for operand, own in pairs)
        return ELEMENTWISE[node.op](*spread, **attributes)
    match node.op:
        case "number":
            return torch.tensor(attributes["value"])
        case "size":
            return torch.tensor(binding[attributes["symbol"]])
        case "constant":
            data = bytearray(attributes["data"])
            return torch.frombuffer(data, dtype=DTYPES[node.element]).view(shape)
        case "iota":
            return torch.arange(shape[0])
        case "reshape" | "split":
            return operands[0].reshape(shape)
        case "cumsum":
            return operands[0].cumsum(node.indices[0].index(node.whole))
        case "slice":
            x, start = (
                operands[0].movedim(attributes["axis"], -1),
                bind(attributes["start"], binding),
            )
            size = shape[attributes["axis"]]
            before, after = max(-start, 0), max(start + size - x.shape[-1], 0)
            padded = torch.nn.functional.pad(x, (before, after), value=attributes["fill"] or 0)
            return padded.narrow(-1, start + before, size).movedim(-1, attributes["axis"])
        case "take" if operands[0].dim() == 1:
            at = _spread(operands[1], node.indices[1], node.indices[-1])
            return operands[0][at.clamp(0, len(operands[0]) - 1)]
    raise UnknownValueError


def _spread(x: torch.Tensor, own: str, letters: str) -> torch.Tensor:
    """`x`, whose indices are `own`, ready to broadcast to a tensor with these letters."""
    x = x.permute([own.index(letter) for letter in letters if letter in own])
    return x[tuple(slice(None) if letter in own else None for letter in letters)]
