"""The graph dialect in memory: ops with einsum-like indices, each made once."""

import string
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, Literal

from kerf.errors import Origin
from kerf.pytorch.sizes import (
    SEQUENCE,
    Binding,
    Range,
    Size,
    is_fixed,
    plain,
    surely_at_most,
)

type Element = Literal["f32", "i32", "i1"]

LETTERS = string.ascii_lowercase
MOST_DIMENSIONS = 8


class NotExpressibleError(Exception):
    """An op, or this use of it, has no form in the graph dialect. The text says why."""


class Source(Flag):
    """What a value depends on. One with no source is a function of positions alone."""

    NONE = 0
    INPUT = auto()
    WEIGHT = auto()
    TRAINED_WEIGHT = auto()


@dataclass(eq=False)
class Node:
    """An op and its one result."""

    graph: "Graph"
    op: str
    operands: tuple["Node", ...]
    shape: tuple[Size, ...]
    element: Element
    # The indices of each operand, and last those of the result. Empty for a reshape.
    indices: tuple[str, ...] = ()
    # The indices that must each stay one dimension, such as the row of a softmax.
    whole: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    source: Source = Source.NONE
    origin: Origin = field(default_factory=Origin)
    # Ops are written in this order, as far as their operands allow.
    order: int = 0

    @property
    def number(self) -> Any:
        """The value of a scalar constant, and otherwise None."""
        return self.attributes["value"] if self.op == "number" else None


def in_order(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they need, each after its operands."""
    done: dict[Node, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            waiting = next((node for node in stack[-1].operands if node not in done), None)
            if waiting:
                stack.append(waiting)
            else:
                done[stack.pop()] = None
    return list(done)


class Graph:
    def __init__(self, written: Binding) -> None:
        # The batch and the sequence as the model is written, and those that it also holds for.
        self.written = written
        self.ranges = {symbol: Range() for symbol in written}
        self.origin = Origin()
        self._nodes: dict[Hashable, Node] = {}
        self._required: set[Hashable] = set()

    def add(
        self,
        op: str,
        operands: Sequence[Node],
        shape: Sequence[Size],
        element: Element,
        indices: Sequence[str] = (),
        whole: str = "",
        source: Source = Source.NONE,
        **attributes: Any,
    ) -> Node:
        if len(shape) > MOST_DIMENSIONS:
            raise NotExpressibleError(f"it needs more than {MOST_DIMENSIONS} dimensions")
        fields = (op, tuple(operands), tuple(map(plain, shape)), element, tuple(indices), whole)
        key = (*fields, *attributes.items())
        if node := self._nodes.get(key):
            # A mask that several layers prepare alike belongs to none of them.
            if node.origin.module != self.origin.module and Source.WEIGHT not in node.source:
                node.order = -1
            return node
        for operand in operands:
            source |= operand.source
        if element != "f32" or op == "detach":
            source &= ~Source.TRAINED_WEIGHT
        node = Node(self, *fields, attributes, source, self.origin, len(self._nodes))
        self._nodes[key] = node
        return node

    def unique(self) -> int:
        """An attribute that keeps an op apart from its equals, as random ones must be."""
        return len(self._nodes)

    def require(self, key: Hashable, holds: Callable[[Binding], bool]) -> None:
        """Allows only the sequence lengths for which `holds`. `key` names the condition."""
        if SEQUENCE in self.written and key not in self._required:
            self._required.add(key)
            self.ranges[SEQUENCE] = self.ranges[SEQUENCE].narrowed(
                self.written[SEQUENCE], lambda size: holds({**self.written, SEQUENCE: size})
            )

    def reshape(self, node: Node, shape: Sequence[Size]) -> Node:
        while node.op == "reshape":
            node = node.operands[0]
        if tuple(shape) == node.shape:
            return node
        return self.add("reshape", [node], shape, node.element)

    def split(self, node: Node, axis: int, sizes: Sequence[Size]) -> Node:
        """A reshape of one axis into several, or of an axis of size 1 into none."""
        shape = (*node.shape[:axis], *sizes, *node.shape[axis + 1 :])
        if node.op == "reshape":
            return self.reshape(node, shape)
        if node.op == "constant":
            return self.add("constant", [], shape, node.element, **node.attributes)
        return self.add("split", [node], shape, node.element, axis=axis, sizes=tuple(sizes))

    def slice(
        self, node: Node, axis: int, start: Size, size: Size, fill: float | None = None
    ) -> Node:
        """`size` positions from `start`. Without a `fill`, the node has all of them."""
        if start == 0 and size == node.shape[axis]:
            return node
        if node.op == "slice" and node.attributes["axis"] == axis:
            joined = self._join_slices(node, start, size, fill)
            if joined:
                return joined
        letters = LETTERS[: len(node.shape)]
        shape = (*node.shape[:axis], size, *node.shape[axis + 1 :])
        attributes = {"axis": axis, "start": plain(start), "fill": fill}
        return self.add(
            "slice", [node], shape, node.element, [letters] * 2, letters[axis], **attributes
        )

    def _join_slices(self, inner: Node, start: Size, size: Size, fill: float | None) -> Node | None:
        """Padding and then cutting a sequence is one shift, which `--seq` can follow."""
        axis, offset, inner_fill = (inner.attributes[key] for key in ("axis", "start", "fill"))
        (source,), length = inner.operands, inner.shape[axis]
        if is_fixed(length) or not is_fixed(offset + start):
            return None
        if fill is not None:
            low = surely_at_most(0, start) or surely_at_most(offset, 0)
            high = surely_at_most(start + size, length) or surely_at_most(
                source.shape[axis], offset + length
            )
            if not (low and high and inner_fill in (None, fill)):
                return None
        return self.slice(source, axis, offset + start, size, inner_fill if fill is None else fill)
