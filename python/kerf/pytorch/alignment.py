"""Gives the operands of one op their indices."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from kerf.pytorch.graph import LETTERS, Element, Node
from kerf.pytorch.sizes import Size, common_factors, product
from kerf.pytorch.view import Axis, View, broadcast_dimension

type Label = Hashable


class Alignment:
    """Operands whose dimensions carry labels, as in an einsum.

    A label gets one letter for each of its factors. If heads are 8 in one operand and 2 * 4 in
    another, both then have two axes for them. A `solid` label always gets one letter.
    """

    def __init__(
        self, *operands: tuple[View, Iterable[Label]], solid: Collection[Label] = ()
    ) -> None:
        labelled = [(view, list(labels)) for view, labels in operands]
        self.graph = labelled[0][0].graph
        self.sizes: dict[str, Size] = {}
        self.letters: dict[Label, str] = {}

        uses: dict[Label, list[tuple[View, int]]] = {}
        for view, labels in labelled:
            for dim, label in enumerate(labels):
                uses.setdefault(label, []).append((view, dim))
        for label, places in uses.items():
            self.letters[label] = "".join(map(self.letter, _factors(places, label in solid)))

        self.nodes: list[Node] = []
        self.indices: list[str] = []
        for view, labels in labelled:
            self._add_operand(view, labels, {c for label in solid for c in self.letters[label]})

    def _add_operand(self, view: View, labels: list[Label], solid: set[str]) -> None:
        groups = [self.letters[label] for label in labels]
        view = View(
            view.node, tuple(d if view.varies_along(i) else () for i, d in enumerate(view.dims))
        )
        view = view.expand([product(self.sizes[c] for c in group) for group in groups])
        letters = "".join(groups)
        view = view.reshape([self.sizes[letter] for letter in letters])
        for dim, letter in enumerate(letters):
            if letter in solid or view.varies_along(dim):
                view = view.solid(dim)
        at = {
            dim[0].position: letter for dim, letter in zip(view.dims, letters, strict=True) if dim
        }
        self.nodes.append(view.node)
        self.indices.append("".join(at[i] for i in range(len(view.node.shape))))

    def letter(self, size: Size) -> str:
        """A new one."""
        letter = LETTERS[len(self.sizes)]
        self.sizes[letter] = size
        return letter

    def letters_of(self, labels: Iterable[Label]) -> str:
        return "".join(self.letters[label] for label in labels)

    def present(self, letters: Iterable[str]) -> str:
        """Those of `letters` along which some operand varies."""
        return "".join(c for c in letters if any(c in indices for indices in self.indices))

    def arrange(self, operand: int, groups: Sequence[str]) -> None:
        """Gives an operand one axis for each group of letters, named by its first letter."""
        indices = self.indices[operand]

        def axis(letter: str) -> Axis:
            return Axis(self.sizes[letter], indices.index(letter) if letter in indices else None)

        dims = tuple(
            tuple(axis(c) for c in group if c in indices or self.sizes[c] != 1) for group in groups
        )
        self.nodes[operand] = View(self.nodes[operand], dims).dense()
        self.indices[operand] = "".join(group[0] for group in groups)

    def add(
        self, op: str, groups: Sequence[str], element: Element, whole: str = "", **attributes: Any
    ) -> Node:
        """The op, with one axis for each group of letters."""
        shape = [product(self.sizes[letter] for letter in group) for group in groups]
        indices = [*self.indices, "".join(group[0] for group in groups)]
        return self.graph.add(op, self.nodes, shape, element, indices, whole, **attributes)

    def view(self, node: Node, groups: Sequence[str], labels: Iterable[Label]) -> View:
        """`node`, whose axes are those groups of letters, with a dimension for each label."""
        letters = "".join(groups)
        view = View.of(node).reshape([self.sizes[letter] for letter in letters])
        axes = dict(zip(letters, view.dims, strict=True))
        dims = (
            sum((axes.get(c, broadcast_dimension(self.sizes[c])) for c in self.letters[label]), ())
            for label in labels
        )
        return View(view.node, tuple(dims))

    def apply(
        self,
        op: str,
        groups: Sequence[str],
        labels: Iterable[Label],
        element: Element = "f32",
        whole: str = "",
        **attributes: Any,
    ) -> View:
        return self.view(self.add(op, groups, element, whole, **attributes), groups, labels)


def _factors(places: list[tuple[View, int]], solid: bool) -> tuple[Size, ...]:
    size = next((view.shape[dim] for view, dim in places if view.dims[dim]), 1)
    if solid:
        return (size,)
    # An operand that is only broadcast along the label takes whatever factors the others have.
    varying = [(view, dim) for view, dim in places if view.varies_along(dim)]
    if not varying:
        return () if size == 1 else (size,)
    return common_factors(tuple(axis.size for axis in view.dims[dim]) for view, dim in varying)
