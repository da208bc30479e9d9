"""What a trace's placeholders become: inputs, parameters, buffers and constants."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from kerf.errors import ExportError, Origin
from kerf.pytorch import arithmetic as f
from kerf.pytorch.graph import Element, Node, Source
from kerf.pytorch.indexing import element_of, find_diagonal
from kerf.pytorch.inputs import Input
from kerf.pytorch.interpreter import Interpreter, Slot, Value
from kerf.pytorch.origins import PREFIX
from kerf.pytorch.state import Stored, find_stored, initial_values
from kerf.pytorch.tags import Tags
from kerf.pytorch.tracing import Trace
from kerf.pytorch.view import View


@dataclass
class Held:
    """A parameter or a buffer, as the trace reads it and perhaps writes to it."""

    stored: Stored
    # Its declaration, if it is loaded and saved.
    node: Node | None
    is_constant: bool
    first: Value
    slot: Slot

    @property
    def changed(self) -> bool:
        return self.slot.value is not self.first


class Declarations:
    """`variable` names the buffers that would be constants, if the model did not change them."""

    def __init__(
        self,
        module: torch.nn.Module,
        trace: Trace,
        tags: Tags,
        interpreter: Interpreter,
        variable: Collection[str],
    ) -> None:
        self._module, self._interpreter, self._variable = module, interpreter, variable
        self._graph, self._stored = interpreter.graph, find_stored(module)
        self.inputs: list[Node] = []
        self.held: dict[str, Held] = {}
        # One for each placeholder.
        self.slots: list[Slot] = []

        program, given = trace.program, iter(trace.inputs)
        placeholders = program.graph.find_nodes(op="placeholder")
        for spec, placeholder in zip(
            program.graph_signature.input_specs, placeholders, strict=True
        ):
            example, name = placeholder.meta["val"], (spec.target or "").removeprefix(PREFIX)
            self._graph.origin = Origin(name.rpartition(".")[0])
            if spec.target is None:
                slot = Slot(example, self._given(next(given), example, tags))
            elif name in self._stored:
                slot = self._hold(self._stored[name], example).slot
            else:
                slot = Slot(example, self._constant(name, program.constants[spec.target]))
            self.slots.append(slot)

    def saved_tensors(self) -> dict[str, torch.Tensor]:
        """What the weights' file holds. Kerf keeps a counter that changes as a float."""
        saved = {}
        for stored in self._stored.values():
            if stored.name in self._variable:
                saved[stored.name] = stored.tensor.float()
            elif stored.persistent:
                saved[stored.name] = stored.tensor
        return saved

    def _given(self, given: Input, example: torch.Tensor, tags: Tags) -> View:
        # As for a model from a config, a batch without padding needs no mask.
        is_mask = given.name == "attention_mask" and not example.is_floating_point()
        node = self._input(
            given.name,
            example,
            tags=tuple(tags.of_input[given.name].items()),
            default_input=given.same_as,
            default_value=1.0 if is_mask and not given.same_as else None,
        )
        self.inputs.append(node)
        return _as_type_of(example, node)

    def _input(self, name: str, example: torch.Tensor, **attributes: Any) -> Node:
        shape = [self._interpreter.size(size) for size in example.shape]
        if example.is_complex() or 0 in shape:
            raise ExportError(f"the input '{name}' is complex or empty; Kerf has no such tensors")
        element: Element = "f32" if example.is_floating_point() else "i32"
        return self._graph.add(
            "input", [], shape, element, source=Source.INPUT, name=name, **attributes
        )

    def _constant(self, name: str, tensor: torch.Tensor) -> Value:
        if not tensor.is_meta:
            return tensor.detach().cpu()
        if not tensor.numel():
            return torch.empty_like(tensor, device="cpu")
        values = initial_values(self._module, name) if name in self._stored else None
        return _as_type_of(tensor, self._input(name, tensor)) if values is None else values

    def _hold(self, stored: Stored, example: torch.Tensor) -> Held:
        name, tensor = stored.name, stored.tensor
        if name not in self.held:
            is_weight = stored.persistent and tensor.is_floating_point() and tensor.numel() > 0
            node = self._parameter(stored) if is_weight or name in self._variable else None
            is_constant = name not in self._variable and (not is_weight or _is_causal_mask(stored))
            value = (
                self._constant(name, tensor)
                if is_constant or not node
                else _as_type_of(tensor, node)
            )
            self.held[name] = Held(stored, node, is_constant, value, Slot(example, value))
        return self.held[name]

    def _parameter(self, stored: Stored) -> Node:
        shape = tuple(stored.tensor.shape)
        trained = Source.TRAINED_WEIGHT if stored.kind == "trained" else Source.NONE
        return self._graph.add(
            "parameter",
            [],
            shape,
            "f32",
            source=Source.WEIGHT | trained,
            name=stored.name,
            aliases=tuple(stored.names[1:]),
            kind=stored.kind,
            initializer=stored.initializer,
            stored_shape=shape,
            offset=0,
            strides=tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape))),
        )


def _is_causal_mask(stored: Stored) -> bool:
    """Many models keep one in their checkpoint. As a weight, it would rule out fused attention."""
    tensor = stored.tensor
    return (
        stored.kind == "buffer"
        and not tensor.is_meta
        and find_diagonal(tensor.squeeze()) is not None
    )


def _as_type_of(tensor: torch.Tensor, node: Node) -> View:
    return f.convert(View.of(node), element_of(tensor.dtype))
