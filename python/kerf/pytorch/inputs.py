"""The example inputs, and which of their dimensions are the batch and the sequence."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from kerf.errors import ExportError
from kerf.pytorch.sizes import BATCH, SEQUENCE

# For some inputs, the dimension that has a tag, or None if they have no such dimension.
type Dimensions = Mapping[str, int | None]


@dataclass(frozen=True)
class Input:
    name: str
    example: torch.Tensor
    # The dimensions that are BATCH and SEQUENCE.
    tags: dict[Any, int]
    # Whether the user named the sequence. A guess is dropped if the model does not bear it out.
    told: bool = False
    # An earlier input for which the example was the same tensor.
    same_as: str | None = None


def describe_inputs(
    module: torch.nn.Module, examples: Mapping[str, Any], batch: Dimensions, sequence: Dimensions
) -> tuple[list[Input], dict[str, Any]]:
    """The tensors among `examples`, and the other arguments, which are fixed by the export."""
    if not isinstance(examples, Mapping):
        raise ExportError(
            f"example_inputs must be a dict of forward's arguments, not {type(examples).__name__}"
        )
    try:
        inspect.signature(module.forward).bind(**examples)
    except TypeError as error:
        raise ExportError(
            f"example_inputs do not fit {type(module).__name__}.forward: {error}"
        ) from None
    tensors = {name: x for name, x in examples.items() if isinstance(x, torch.Tensor)}
    options = {name: x for name, x in examples.items() if name not in tensors}
    for name, value in options.items():
        if any(isinstance(leaf, torch.Tensor) for leaf in torch.utils._pytree.tree_leaves(value)):
            raise ExportError(f"'{name}' holds tensors; each input must be an argument of its own")

    rows = _choose("batch", tensors, batch, dict.fromkeys(tensors, 0))
    # Tokens are integers of [batch, positions], and their features are [batch, positions, size].
    beside_rows = {name: 1 - dim for name, dim in rows.items() if dim < 2}
    tokens = [
        n for n in beside_rows if tensors[n].dim() == 2 and not tensors[n].is_floating_point()
    ]
    likely = [*tokens, *(name for name in beside_rows if tensors[name].dim() == 3)]
    guesses = (
        {name: beside_rows[name] for name in [*likely, *beside_rows]} if likely or sequence else {}
    )
    positions = _choose("sequence", tensors, sequence, guesses)

    device = next((x.device for x in (*module.parameters(), *module.buffers())), None)
    inputs = []
    for name, x in tensors.items():
        tags = {
            tag: dims[name] for tag, dims in ((BATCH, rows), (SEQUENCE, positions)) if name in dims
        }
        if len(set(tags.values())) < len(tags):
            raise ExportError(f"'{name}' has one dimension as both its batch and its sequence")
        first = next(other for other, y in tensors.items() if y is x)
        told = sequence.get(name) is not None
        inputs.append(
            Input(name, x.detach().to(device), tags, told, first if first != name else None)
        )
    return inputs, options


def _choose(
    what: str, tensors: Mapping[str, torch.Tensor], told: Dimensions, guesses: Mapping[str, int]
) -> dict[str, int]:
    """The dimensions that the user named, and the guesses that have the same size."""
    if not isinstance(told, Mapping):
        raise ExportError(
            f"{what} must be a dict that gives inputs' dimensions, such as {{'x': 1}}, not {told!r}"
        )
    chosen = {}
    for name, dim in told.items():
        if name not in tensors:
            raise ExportError(f"{what} names '{name}', but the inputs are {', '.join(tensors)}")
        if dim is not None:
            if not -tensors[name].dim() <= dim < tensors[name].dim():
                raise ExportError(
                    f"{what} is dimension {dim} of '{name}', which has rank {tensors[name].dim()}"
                )
            chosen[name] = dim % tensors[name].dim()
    sizes = {tensors[name].shape[dim] for name, dim in chosen.items()}
    if len(sizes) > 1:
        raise ExportError(f"the {what} has different sizes in {', '.join(chosen)}: {sorted(sizes)}")
    for name, dim in guesses.items():
        if name not in told and dim < tensors[name].dim():
            sizes = sizes or {tensors[name].shape[dim]}
            if tensors[name].shape[dim] in sizes:
                chosen[name] = dim
    return chosen


def with_two_rows(inputs: list[Input]) -> list[Input] | None:
    """For a batch of one row, which tracing could not tell from a broadcast."""
    if not any(BATCH in each.tags and each.example.shape[each.tags[BATCH]] == 1 for each in inputs):
        return None
    return [
        replace(each, example=each.example.repeat_interleave(2, each.tags[BATCH]))
        if BATCH in each.tags
        else each
        for each in inputs
    ]
