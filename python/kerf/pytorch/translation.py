"""From a trace to a whole model: its declarations, its ops and its results."""

import math
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch

from kerf.errors import ExportError, Origin, UnsupportedOp, UnsupportedOpsError
from kerf.pytorch import arithmetic as f
from kerf.pytorch.graph import Element, Graph, Node, NotExpressibleError, Source, in_order
from kerf.pytorch.indexing import element_of
from kerf.pytorch.inputs import Input
from kerf.pytorch.interpreter import Interpreter, Missing, Slot, Value
from kerf.pytorch.parameter_views import absorb_views
from kerf.pytorch.resizing import can_resize
from kerf.pytorch.sizes import BATCH, LARGEST, SEQUENCE, NeedsFixedSizeError, Range, is_fixed
from kerf.pytorch.state import Stored, find_stored, initial_values
from kerf.pytorch.tracing import LOSS, PREFIX, Trace
from kerf.pytorch.view import View


@dataclass
class Model:
    graph: Graph
    # Inputs, assignments to buffers, outputs and the loss.
    roots: list[Node] = field(default_factory=list)
    # What the weights' file holds.
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    # Constants that have no values on the meta device, and so are inputs.
    unknown: list[str] = field(default_factory=list)

    def follows(self, tag: Any) -> bool:
        allowed = self.graph.ranges.get(tag)
        return allowed is not None and allowed.most != self.graph.written[tag]


def translate(module: torch.nn.Module, trace: Trace) -> Model:
    """The model, following as many of the batch and the sequence as it can."""
    tags = _Tags(trace)
    attempts = [
        [tag for tag in wanted if tag in tags.free]
        for wanted in ([BATCH, SEQUENCE], [BATCH], [SEQUENCE])
    ]
    for free in dict.fromkeys(map(tuple, filter(None, attempts))):
        try:
            return _Translation(module, trace, tags, free).run()
        except (NeedsFixedSizeError, UnsupportedOpsError):
            # With a size fixed, more is constant, and any op of constants can be computed.
            continue
    return _Translation(module, trace, tags, ()).run()


class _Tags:
    """What the trace's symbols stand for, and the conditions that it put on them."""

    def __init__(self, trace: Trace) -> None:
        placeholders = trace.program.graph.find_nodes(op="placeholder")
        examples = [
            node.meta["val"] for node in placeholders[len(placeholders) - len(trace.inputs) :]
        ]
        self.shape_env: Any = next((x.fake_mode.shape_env for x in examples), None)
        self.meaning: dict[Any, Any] = {}
        self.written: dict[Any, int] = {}
        self.of_input: dict[str, dict[Any, int]] = {each.name: {} for each in trace.inputs}
        stuck = set()
        for each, example in zip(trace.inputs, examples, strict=True):
            for tag, dim in each.tags.items():
                size = example.shape[dim]
                formula = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
                if tag == SEQUENCE and each.guessed and not formula.free_symbols:
                    continue
                self.of_input[each.name][tag] = dim
                self.written[tag] = each.example.shape[dim]
                if not formula.free_symbols:
                    stuck.add(tag)
                elif formula.is_Symbol and self.meaning.setdefault(formula, tag) != tag:
                    stuck.update((BATCH, SEQUENCE))
        self.free = self.written.keys() - stuck

    def allowed(self, tag: Any, known: Range) -> Range:
        """Those of the `known` sizes for which the trace holds."""
        conditions = [guard.expr for guard in self.shape_env.guards]
        conditions += [
            a.expr for each in self.shape_env.deferred_runtime_asserts.values() for a in each
        ]
        conditions += [sympy.Eq(*pair) for pair in self.shape_env.replacements.items()]
        for symbol in self.meaning:
            bounds = self.shape_env.var_to_range[symbol]
            conditions += [symbol >= bounds.lower]
            conditions += (
                [symbol <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []
            )
        replaced = self.shape_env.replacements
        ours = {
            sympy.sympify(condition.xreplace(replaced)).xreplace(self.meaning)
            for condition in conditions
            # PyTorch asks whether sizes differ in order to choose strides, which mean nothing here.
            if not isinstance(condition, sympy.Ne)
        }
        ours = {c for c in ours if tag in c.free_symbols and c.free_symbols <= self.written.keys()}

        def holds(size: int) -> bool:
            binding = {key: sympy.Integer(n) for key, n in {**self.written, tag: size}.items()}
            return all(condition.xreplace(binding) for condition in ours)

        narrowed = known.narrowed(self.written[tag], holds)
        unbounded = known.most is None and narrowed.most == LARGEST
        return Range(narrowed.least) if unbounded else narrowed


class _Translation:
    def __init__(
        self, module: torch.nn.Module, trace: Trace, tags: _Tags, free: tuple[Any, ...]
    ) -> None:
        self.module, self.trace, self.tags = module, trace, tags
        self.graph = Graph({tag: tags.written[tag] for tag in free})
        self.model = Model(self.graph)
        symbols = {
            symbol: tag if tag in free else sympy.Integer(tags.written[tag])
            for symbol, tag in tags.meaning.items()
        }
        self.interpreter = Interpreter(self.graph, symbols)
        self.stored = find_stored(module)
        # By a tensor's first name: its slot, its declaration if it has one, and its first value.
        self.state: dict[str, tuple[Slot, Node | None, Value]] = {}

    def run(self) -> Model:
        changed = self._run_once(set())
        if changed:
            # A constant that the model writes to is none.
            self.model.roots.clear()
            self._run_once(changed)
        nodes = in_order(self.model.roots)
        if self.graph.written and not can_resize(nodes, self.graph.written):
            raise NeedsFixedSizeError
        self.model.unknown = [
            node.attributes["name"]
            for node in nodes
            if node.op == "input" and node not in self.model.roots
        ]
        absorb_views(self.model.roots)
        for tag, known in self.graph.ranges.items():
            self.graph.ranges[tag] = self.tags.allowed(tag, known)
        return self.model

    def _run_once(self, variable: set[str]) -> set[str]:
        """Returns the buffers that were taken for constants, but which the model changes."""
        program, self.state = self.trace.program, {}
        inputs = iter(self.trace.inputs)
        slots = []
        for spec, node in zip(
            program.graph_signature.input_specs, program.graph.nodes, strict=False
        ):
            example, name = node.meta["val"], (spec.target or "").removeprefix(PREFIX)
            self.graph.origin = Origin(name.rpartition(".")[0])
            if spec.target is None:
                slots.append(Slot(example, self._input(next(inputs), example)))
            elif name in self.stored:
                slots.append(self._stored(self.stored[name], example, variable))
            else:
                slots.append(Slot(example, self._constant(name, program.constants[spec.target])))
        results = self.interpreter.run(program.graph_module, slots)

        values = [self.interpreter.read(slot) for slot in results]
        changed = {
            name: slot.value
            for name, (slot, _, first) in self.state.items()
            if slot.value is not first
        }
        if constants := {name for name in changed if self.state[name][1] is None}:
            return constants
        missing = [
            op for x in (*values, *changed.values()) if isinstance(x, Missing) for op in x.ops
        ]
        if missing:
            raise UnsupportedOpsError(tuple(dict.fromkeys(missing)))
        for name, value in changed.items():
            self._assign(name, self.interpreter.view(value))
        for name, value in zip(self.trace.results, values, strict=True):
            self._result(name, self.interpreter.view(value))
        self.model.tensors = {
            stored.names[0]: stored.tensor.float() if stored.names[0] in variable else stored.tensor
            for stored in self.stored.values()
            if stored.persistent or stored.names[0] in variable
        }
        return set()

    def _declare_input(
        self, name: str, example: torch.Tensor, **attributes: Any
    ) -> tuple[Node, View]:
        if example.is_complex() or any(
            is_fixed(n) and n == 0 for n in map(self.interpreter.size, example.shape)
        ):
            raise ExportError(f"the input '{name}' is complex or empty; Kerf has no such tensors")
        element = element_of(example.dtype)
        shape = [self.interpreter.size(size) for size in example.shape]
        stored: Element = "f32" if element == "f32" else "i32"
        node = self.graph.add(
            "input", [], shape, stored, source=Source.INPUT, name=name, **attributes
        )
        return node, f.convert(View.of(node), element)

    def _input(self, given: Input, example: torch.Tensor) -> View:
        node, view = self._declare_input(
            given.name,
            example,
            tags=tuple(self.tags.of_input[given.name].items()),
            default_input=given.same_as,
            # As for a model from a config, a batch without padding needs no mask.
            default_value=1.0
            if given.name == "attention_mask" and not example.is_floating_point()
            else None,
        )
        self.model.roots.append(node)
        return view

    def _constant(self, name: str, tensor: torch.Tensor) -> Value:
        if not tensor.is_meta:
            return tensor.detach().cpu()
        values = initial_values(self.module, name) if name in self.stored else None
        return self._declare_input(name, tensor)[1] if values is None else values

    def _stored(self, stored: Stored, example: torch.Tensor, variable: set[str]) -> Slot:
        name, tensor = stored.names[0], stored.tensor
        if name not in self.state:
            node = None
            if (
                stored.persistent and tensor.is_floating_point() and tensor.numel()
            ) or name in variable:
                node = self._declare_parameter(stored)
                value: Value = f.convert(View.of(node), element_of(tensor.dtype))
            else:
                value = self._constant(name, tensor)
            self.state[name] = Slot(example, value), node, value
        return self.state[name][0]

    def _declare_parameter(self, stored: Stored) -> Node:
        shape = tuple(stored.tensor.shape)
        trained = Source.TRAINED_WEIGHT if stored.kind == "trained" else Source.NONE
        return self.graph.add(
            "parameter",
            [],
            shape,
            "f32",
            source=Source.WEIGHT | trained,
            name=stored.names[0],
            aliases=tuple(stored.names[1:]),
            kind=stored.kind,
            initializer=stored.initializer,
            stored_shape=shape,
            offset=0,
            strides=tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape))),
        )

    def _assign(self, name: str, value: View) -> None:
        node = self.state[name][1]
        assert node is not None
        self.graph.origin = value.node.origin
        if self.stored[name].kind != "buffer":
            reason = f"forward changes the parameter '{name}'; only a buffer may change"
            raise UnsupportedOpsError(
                (UnsupportedOp("a write in place", reason, self.graph.origin),)
            )
        new = f.convert(value, "f32").dense()
        self.model.roots.append(self.graph.add("assign", [node, new], [], "f32"))

    def _result(self, name: str, value: View) -> None:
        self.graph.origin = value.node.origin
        if name == LOSS:
            root = self.graph.add("loss", [f.convert(value, "f32").reshape([]).dense()], [], "f32")
        else:
            try:
                node = f.convert(value, "i32" if value.element == "i1" else value.element).dense()
            except NotExpressibleError as error:
                raise ExportError(f"the result '{name}' cannot be written: {error}") from None
            root = self.graph.add("output", [node], [], "f32", name=name)
        self.model.roots.append(root)
