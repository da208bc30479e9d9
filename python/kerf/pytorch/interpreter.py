"""Plays a trace's ops into a graph.

Each op is computed at once if its operands are constants, or looked up in the table, or else
replaced by PyTorch's decomposition of it. Writes in place become new values.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from kerf.errors import UnsupportedOp
from kerf.pytorch import arithmetic as f
from kerf.pytorch.aten import TABLE, Call
from kerf.pytorch.aten.shapes import SAME_ELEMENTS
from kerf.pytorch.decomposition import (
    decompose,
    functional_form,
    name_of,
    positional,
    written_arguments,
)
from kerf.pytorch.graph import Graph, NotExpressibleError
from kerf.pytorch.indexing import constant, element_of
from kerf.pytorch.origins import origin_of
from kerf.pytorch.sizes import Size, is_fixed, plain, product
from kerf.pytorch.view import View

aten = torch.ops.aten

# A larger constant stays a formula, if the table has its ops.
MOST_FOLDED_ELEMENTS = 2**16
# A decomposition may use its own op, on simpler arguments or for ever.
DEEPEST = 12

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Missing:
    """Stands for a value that needs ops which Kerf lacks, so that all of them can be listed."""

    ops: tuple[UnsupportedOp, ...]


# A constant is a real tensor.
type Value = View | torch.Tensor | Missing


@dataclass(eq=False)
class Slot:
    """A tensor of the trace, whose value changes when it is written to."""

    example: torch.Tensor
    value: Value
    alias: "Alias | None" = None


@dataclass
class Alias:
    """How a tensor was made from the first of `arguments`, whose memory it shares."""

    op: Any
    arguments: list[Any]
    examples: Any
    index: int
    # The value that the first argument had then.
    seen: Value


class Interpreter:
    def __init__(self, graph: Graph, symbols: dict[Any, Size]) -> None:
        self.graph = graph
        # What each of the trace's symbols is here.
        self.symbols = symbols
        self._sizes: dict[Any, Size] = {}
        self._constants: dict[int, tuple[torch.Tensor, View]] = {}
        self._with_gradients = True
        self._decomposing: list[Any] = []

    def run(self, module: Any, arguments: Sequence[Any]) -> Any:
        """Plays an FX graph, on slots."""
        values: dict[Any, Any] = {}
        inputs = iter(arguments)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(inputs)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            else:
                self.graph.origin = origin_of(node)
                values[node] = self._call(node.target, args, kwargs, node.meta.get("val"))
        raise AssertionError("an FX graph ends with its output")

    def read(self, slot: Slot) -> Value:
        alias = slot.alias
        if alias and (base := self.read(alias.arguments[0])) is not alias.seen:
            alias.seen = base
            slot.value = self._compute(alias.op, alias.arguments, alias.examples)[alias.index]
        return slot.value

    def view(self, value: Value) -> View:
        assert not isinstance(value, Missing)
        if isinstance(value, View):
            return value
        if id(value) not in self._constants:
            self._constants[id(value)] = value, constant(self.graph, value)
        return self._constants[id(value)][1]

    def size(self, size: Any) -> Size:
        if not isinstance(size, _SYMBOLIC):
            return size
        formula = size.node.expr
        if formula not in self._sizes:
            if not self._is_known(size):
                raise NotExpressibleError("a size or a number depends on a tensor's values")
            ours = sympy.sympify(formula.xreplace(self.symbols))
            is_number = not ours.free_symbols
            self._sizes[formula] = size.node.pytype(ours) if is_number else plain(ours)
        return self._sizes[formula]

    def _call(self, op: Any, args: Sequence[Any], kwargs: Any, examples: Any) -> Any:
        name = name_of(op)
        if name == "wrap_with_autocast":
            return self.run(args[4], args[5:])
        if name == "wrap_with_set_grad_enabled":
            outer, self._with_gradients = self._with_gradients, args[0]
            results = self.run(args[1], args[2:])
            self._with_gradients = outer
            return results
        if not _tensors(examples):
            if name in ("item", "_local_scalar_dense"):
                self._note_number(args[0], examples)
            for slot in tree_leaves(written_arguments(op, positional(op, args, kwargs))):
                self._write(slot, self._missing(op, ""))
            return examples

        functional = functional_form(op)
        arguments = positional(op, args, kwargs)
        if functional is not op and torch.Tag.inplace_view not in op.tags:
            (target,) = written_arguments(op, arguments)
            operands = arguments[: len(functional._schema.arguments)]
            self._write(target, self._compute(functional, operands, examples)[0])
            return target
        values = self._compute(functional, arguments, examples)
        slots = [Slot(*pair) for pair in zip(_tensors(examples), values, strict=True)]
        for index, slot in enumerate(slots):
            if args and isinstance(args[0], Slot) and _share_memory(slot.example, args[0].example):
                slot.alias = Alias(functional, arguments, examples, index, self.read(args[0]))
        remaining = iter(slots)
        return tree_map_only(torch.Tensor, lambda _: next(remaining), examples)

    def _note_number(self, slot: Slot, number: Any) -> None:
        if isinstance(value := self.read(slot), torch.Tensor) and hasattr(number, "node"):
            self.symbols[number.node.expr] = sympy.sympify(value.item())

    def _write(self, slot: Slot, value: Value) -> None:
        if not slot.alias:
            slot.value = value if self._with_gradients else _unseen_by_autograd(slot.value, value)
            return
        op, (base, *rest) = slot.alias.op, slot.alias.arguments
        name, part = name_of(op), Slot(slot.example, value)
        if name == "slice.Tensor":
            op, arguments = aten.slice_scatter.default, [base, part, *rest]
        elif name == "select.int":
            op, arguments = aten.select_scatter.default, [base, part, *rest]
        elif name == "permute":
            order = [dim % len(rest[0]) for dim in rest[0]]
            arguments = [part, [order.index(dim) for dim in range(len(order))]]
        elif name in ("t", "transpose.int"):
            arguments = [part, *rest]
        elif name == "detach":
            return self._write(base, _unseen_by_autograd(self.read(base), value))
        elif name in ("dropout", *SAME_ELEMENTS.split()):
            op, arguments = aten.reshape.default, [part, list(base.example.shape)]
        else:
            return self._write(base, self._missing(op, "its result is written to in place"))
        self._write(base, self._compute(op, arguments, base.example)[0])

    def _compute(self, op: Any, arguments: list[Any], examples: Any) -> list[Value]:
        results = _tensors(examples)
        values = tree_map_only(Slot, self.read, arguments)
        lacking = [x for x in tree_leaves(values) if isinstance(x, Missing)]
        computed: list[Value] = []
        try:
            # What only follows from another op's unknown sizes is not worth listing.
            if not lacking or all(map(self._is_known, tree_leaves(arguments))):
                computed = self._lower(op, arguments, values, results)
        except NotExpressibleError as error:
            computed = [self._missing(op, str(error))] * len(results)
        if lacking:
            found = (x.ops for x in (*lacking, *computed) if isinstance(x, Missing))
            return [Missing(tuple(dict.fromkeys(sum(found, ()))))] * len(results)
        if self._with_gradients:
            return computed
        return [f.detach(x) if isinstance(x, View) else x for x in computed]

    def _is_known(self, argument: Any) -> bool:
        """Whether a number, or a tensor's shape, is independent of any tensor's values."""
        sizes = argument.example.shape if isinstance(argument, Slot) else [argument]
        formulas = (size.node.expr for size in sizes if isinstance(size, _SYMBOLIC))
        return all(formula.free_symbols <= self.symbols.keys() for formula in formulas)

    def _lower(
        self, op: Any, arguments: list[Any], values: list[Any], results: list[Any]
    ) -> list[Value]:
        values = tree_map(self.size, values)
        shapes = [tuple(map(self.size, result.shape)) for result in results]
        if any(result.is_complex() for result in results):
            raise NotExpressibleError("Kerf has no complex numbers")
        if all(0 in shape for shape in shapes):
            return [torch.empty(0, dtype=result.dtype) for result in results]
        lowering = TABLE.get(name_of(op))
        if lowering and any(isinstance(value, Missing) for value in tree_leaves(values)):
            return []
        if _can_fold(op, values, shapes, lowering is not None):
            return _fold(op, values)
        if lowering is None:
            return self._decompose(op, arguments)

        call = Call(self.graph, shapes, element_of(results[0].dtype))
        lowered = lowering(call, *map(self._as_views, values))
        for position, value in call.updates.items():
            self._write(arguments[position], value)
        views = lowered if isinstance(lowered, list) else [lowered]
        return [
            f.convert(view.reshape(shapes[i]), element_of(results[i].dtype))
            if view
            else self._missing(op, f"not its result {i}")
            for i, view in enumerate(views)
        ]

    def _as_views(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            # Concatenation passes over an empty tensor.
            parts = (x for x in argument if not isinstance(x, torch.Tensor) or x.numel())
            return [self._as_views(part) for part in parts]
        if not isinstance(argument, torch.Tensor):
            return argument
        if not argument.numel():
            raise NotExpressibleError("an operand is empty")
        return self.view(argument)

    def _decompose(self, op: Any, arguments: list[Any]) -> list[Value]:
        slots: dict[int, Slot] = {}

        def example(slot: Slot) -> torch.Tensor:
            # A new object, since two slots may have one example.
            fresh = slot.example.detach()
            slots[id(fresh)] = slot
            return fresh

        examples = tree_map_only(Slot, example, arguments)
        recording = decompose(op, examples) if len(self._decomposing) < DEEPEST else None
        if recording is None:
            raise NotExpressibleError("")

        def slot_of(tensor: torch.Tensor) -> Slot:
            if id(tensor) not in slots:
                # One that the decomposition made from Python's numbers.
                real = getattr(tensor, "constant", tensor)
                slots[id(tensor)] = Slot(tensor, self._missing(op, "") if real is None else real)
            return slots[id(tensor)]

        self._decomposing.append(op)
        for step in recording.steps:
            args, kwargs = tree_map_only(torch.Tensor, slot_of, (step.args, step.kwargs))
            made = self._call(step.op, args, kwargs, step.result)
            for tensor, slot in zip(tree_leaves(step.result), tree_leaves(made), strict=True):
                if isinstance(slot, Slot):
                    slots[id(tensor)] = slot
        self._decomposing.pop()
        return [self.read(slot_of(tensor)) for tensor in _tensors(recording.result)]

    def _missing(self, op: Any, reason: str) -> Missing:
        """Under the name of the op that the model called, rather than of a part of it."""
        called = next(iter(self._decomposing), op)
        if not reason and called is not op and not str(op).startswith("prims."):
            reason = f"it needs {op}"
        return Missing((UnsupportedOp(str(called), reason, self.graph.origin),))


def _tensors(tree: Any) -> list[torch.Tensor]:
    if isinstance(tree, torch.Tensor):
        return [tree]
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _unseen_by_autograd(old: Value, new: Value) -> Value:
    """A write under `no_grad`, or to `x.detach()`, changes the values but not their history."""
    if not isinstance(old, View) or isinstance(new, Missing):
        return new
    return f.straight_through(old, new if isinstance(new, View) else constant(old.graph, new))


def _share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


def _can_fold(op: Any, values: list[Any], shapes: list[tuple[Size, ...]], in_table: bool) -> bool:
    leaves = tree_leaves(values)
    if (
        not hasattr(op, "_schema")
        or torch.Tag.nondeterministic_seeded in op.tags
        or "empty" in name_of(op)
        or any(isinstance(leaf, View | Missing | sympy.Basic) for leaf in leaves)
        or not is_fixed(*sum(shapes, ()))
    ):
        return False
    most = max([MOST_FOLDED_ELEMENTS, *(tensor.numel() for tensor in _tensors(leaves))])
    return not in_table or all(product(shape) <= most for shape in shapes)


def _fold(op: Any, values: list[Any]) -> list[Value]:
    values = tree_map_only(torch.device, lambda _: torch.device("cpu"), values)
    pairs = list(zip(op._schema.arguments, values, strict=True))
    keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
    with torch.device("cpu"):
        return _tensors(op(*values[: len(pairs) - len(keywords)], **keywords))
