"""PyTorch's tensors as views of the graph's values.

A dimension is a list of a value's axes, major first. Permuting, expanding and merging dimensions
only rearrange those lists, so [batch * sequence, hidden] is still a value of rank 3, and the op
that reads it gets one more index.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kerf.pytorch.graph import LETTERS, Element, Graph, Node
from kerf.pytorch.sizes import NeedsFixedSizeError, Size, is_fixed, product, quotient


class Axis(NamedTuple):
    size: Size
    # Which of the value's axes it is. None if the value is only broadcast along it.
    position: int | None


type Dimension = tuple[Axis, ...]


def broadcast_dimension(size: Size) -> Dimension:
    return () if size == 1 else (Axis(size, None),)


@dataclass(frozen=True)
class View:
    node: Node
    dims: tuple[Dimension, ...]

    @staticmethod
    def of(node: Node) -> "View":
        """All of `node`. Axes of size 1 are dropped, as they would need indices of their own."""
        view = View(node, tuple((Axis(size, i),) for i, size in enumerate(node.shape)))
        for dim in range(view.rank):
            view = view.without_unit_axis(dim)
        return view

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def element(self) -> Element:
        return self.node.element

    @property
    def rank(self) -> int:
        return len(self.dims)

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        return tuple(product(axis.size for axis in dim) for dim in self.dims)

    def varies_along(self, dim: int) -> bool:
        return any(axis.position is not None for axis in self.dims[dim])

    def with_dimension(self, dim: int, axes: Dimension) -> "View":
        dims = list(self.dims)
        dims[dim] = axes
        return View(self.node, tuple(dims))

    def without_unit_axis(self, dim: int) -> "View":
        return self._split(dim, 0, ()) if self.dims[dim] and self.shape[dim] == 1 else self

    def permute(self, order: Sequence[int]) -> "View":
        return View(self.node, tuple(self.dims[dim] for dim in order))

    def transpose(self, first: int, second: int) -> "View":
        return self.with_dimension(first, self.dims[second]).with_dimension(
            second, self.dims[first]
        )

    def unsqueeze(self, dim: int, count: int = 1) -> "View":
        return View(self.node, (*self.dims[:dim], *[()] * count, *self.dims[dim:]))

    def expand(self, shape: Sequence[Size]) -> "View":
        dims = self.unsqueeze(0, len(shape) - self.rank).dims
        pairs = zip(dims, shape, strict=True)
        return View(self.node, tuple(dim or broadcast_dimension(size) for dim, size in pairs))

    def unflatten(self, dim: int, sizes: Sequence[Size]) -> "View":
        dim %= self.rank
        return self.reshape((*self.shape[:dim], *sizes, *self.shape[dim + 1 :]))

    def reshape(self, shape: Sequence[Size]) -> "View":
        if tuple(shape) == self.shape:
            return self
        # The last dimension holds the axes that have yet to be given out.
        view = View(self.node, (sum(self.dims, ()),))
        for size in shape:
            count = 0
            while size != 1:
                rest = view.dims[-1][count:]
                if not rest:
                    raise NeedsFixedSizeError
                if (left := quotient(size, rest[0].size)) is not None:
                    size, count = left, count + 1
                elif (minor := quotient(rest[0].size, size)) is not None:
                    view = view._split(view.rank - 1, count, (size, minor))
                elif len(rest) > 1 and is_fixed(rest[0].size, rest[1].size):
                    view = view._join_pair(count)
                else:
                    raise NeedsFixedSizeError
            axes = view.dims[-1]
            view = View(view.node, (*view.dims[:-1], axes[:count], axes[count:]))
        if view.dims[-1]:
            raise NeedsFixedSizeError
        return View(view.node, view.dims[:-1])

    def solid(self, dim: int) -> "View":
        """The same, with `dim` as exactly one axis of the value, even if its size is 1."""
        dim %= self.rank
        axes = self.dims[dim]
        if len(axes) == 1 and axes[0].position is not None:
            return self
        others = sorted(
            (axis.position, axis.size)
            for other in (*self.dims[:dim], *self.dims[dim + 1 :])
            for axis in other
            if axis.position is not None
        )
        first = min((axis.position for axis in axes if axis.position is not None), default=None)
        at = sum(first is None or position < first for position, _ in others)
        kept = [Axis(size, position) for position, size in others]
        node = self._arranged([*[(axis,) for axis in kept[:at]], axes, *[(a,) for a in kept[at:]]])
        moved = {position: i + (i >= at) for i, (position, _) in enumerate(others)}
        return self._renumbered(node, moved).with_dimension(dim, (Axis(self.shape[dim], at),))

    def dense(self) -> Node:
        """A value of exactly this shape."""
        return self._arranged(self.dims)

    def _arranged(self, dims: Sequence[Dimension]) -> Node:
        axes = sum(dims, ())
        node = self.node
        if [axis.position for axis in axes] != list(range(len(node.shape))):
            letters = {axis.position: LETTERS[i] for i, axis in enumerate(axes)}
            indices = ["".join(letters[i] for i in range(len(node.shape))), LETTERS[: len(axes)]]
            node = self.graph.add("copy", [node], [a.size for a in axes], node.element, indices)
        return self.graph.reshape(node, [product(axis.size for axis in dim) for dim in dims])

    def _renumbered(self, node: Node, positions: dict[int, int]) -> "View":
        def moved(axis: Axis) -> Axis:
            return axis if axis.position is None else Axis(axis.size, positions.get(axis.position))

        return View(node, tuple(tuple(map(moved, dim)) for dim in self.dims))

    def _split(self, dim: int, index: int, sizes: Sequence[Size]) -> "View":
        view, at = self, self.dims[dim][index].position
        if at is not None:
            count = len(self.node.shape)
            moved = {i: i if i < at else i + len(sizes) - 1 for i in range(count)}
            view = self._renumbered(self.graph.split(self.node, at, sizes), moved)
        parts = (Axis(size, None if at is None else at + i) for i, size in enumerate(sizes))
        axes = view.dims[dim]
        return view.with_dimension(dim, (*axes[:index], *parts, *axes[index + 1 :]))

    def _join_pair(self, index: int) -> "View":
        """Makes one axis of two neighbours in the last dimension."""
        axes = self.dims[-1]
        parts = (axes[:index], axes[index : index + 2], axes[index + 2 :])
        view = View(self.node, (*self.dims[:-1], *parts)).solid(-2)
        return View(view.node, (*view.dims[:-3], sum(view.dims[-3:], ())))
