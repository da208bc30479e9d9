"""Names the tensors in whatever `forward` returns, and finds the loss among them."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from kerf.errors import ExportError

LOSS = "loss"


def name_results(result: Any) -> dict[str, torch.Tensor]:
    """The loss is called that, or is the first scalar that has a gradient, if any has one."""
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
    loss = max(scalars, key=lambda name: named[name].requires_grad, default=None)
    names = {name: f"output.{name}".rstrip(".") for name in unnamed} | {loss: LOSS}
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
