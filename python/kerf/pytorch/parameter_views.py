"""Moves reshapes and splits of a projection's result into its parameters.

`(x @ w).view(heads, size)` becomes a product with a view of `w` that has those two dimensions, and
the thirds of a fused projection become three views. A split of the heads then need not divide, and
nothing has to be gathered in order to be sliced.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from kerf.pytorch.graph import LETTERS, MOST_DIMENSIONS, Node, in_order
from kerf.pytorch.sizes import is_fixed


def absorb_views(roots: Sequence[Node]) -> None:
    while _Round(roots).run():
        pass


class _Round:
    """Moves each view as far towards the parameters as the ops before it allow."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes = in_order(roots)
        self.users: dict[Node, dict[Node, None]] = defaultdict(dict)
        self.absorbs: dict[tuple[Node, int], bool] = {}
        for node in self.nodes:
            for operand in node.operands:
                self.users[operand][node] = None
            for axis in range(len(node.shape)):
                self.absorbs[node, axis] = self._reaches_parameters(node, axis)

    def _reaches_parameters(self, node: Node, axis: int) -> bool:
        if node.op == "parameter":
            return bool(node.attributes["kind"] != "buffer")
        if not node.indices or not node.operands:
            return node.op == "constant"
        letter = node.indices[-1][axis]
        return letter not in node.whole and all(
            self.absorbs[operand, own.index(letter)]
            for operand, own in zip(node.operands, node.indices, strict=False)
            if letter in own
        )

    def run(self) -> bool:
        changed = False
        for node in reversed(self.nodes):
            views = list(self.users[node])
            if node.op != "constant" and self._can_move(node, views):
                for operand in node.operands:
                    self.users[operand].pop(node, None)
                for view in views:
                    self._move(view, node)
                changed = True
        return changed

    def _can_move(self, node: Node, views: list[Node]) -> bool:
        """Whether `views` are all that reads `node`, and read each element once."""
        if not views or any(view.op not in ("split", "slice") for view in views):
            return False
        axis = views[0].attributes["axis"]
        if not self.absorbs[node, axis] or not is_fixed(node.shape[axis]):
            return False
        if views[0].op == "split":
            added = len(views[0].shape) - len(node.shape)
            widest = max(len(x.shape) for x in (node, *node.operands))
            return len(views) == 1 and widest + added <= MOST_DIMENSIONS
        if any(view.op != "slice" or view.attributes["axis"] != axis for view in views):
            return False
        pieces = [(view.attributes["start"], view.shape[axis]) for view in views]
        if not all(is_fixed(*piece) for piece in pieces):
            return False
        end = 0
        for start, size in sorted(pieces):
            if start != end:
                return False
            end += size
        return bool(end == node.shape[axis])

    def _move(self, view: Node, node: Node) -> None:
        """Makes `view`, a view of `node`, the same op as `node` on views of its operands."""
        operands, indices, attributes = node.operands, node.indices, dict(node.attributes)
        axis = view.attributes["axis"]
        if node.op == "parameter":
            strides = list(attributes["strides"])
            if view.op == "slice":
                attributes["offset"] += view.attributes["start"] * strides[axis]
            else:
                sizes = view.attributes["sizes"]
                steps = (math.prod(sizes[i + 1 :]) for i in range(len(sizes)))
                strides[axis : axis + 1] = [strides[axis] * step for step in steps]
            attributes["strides"] = tuple(strides)
        else:
            letter = indices[-1][axis]
            node.graph.origin = node.origin
            operands = tuple(
                self._view_like(view, operand, own.index(letter)) if letter in own else operand
                for operand, own in zip(operands, indices, strict=False)
            )
            if view.op == "split":
                unused = "".join(c for c in LETTERS if all(c not in own for own in indices))
                letters = (letter + unused)[: len(view.attributes["sizes"])]
                indices = tuple(own.replace(letter, letters) for own in indices)
            if node.op == "slice":
                attributes["axis"] = indices[-1].index(node.whole)
        view.op, view.operands, view.indices, view.whole = node.op, operands, indices, node.whole
        view.attributes, view.origin, view.order = attributes, node.origin, node.order
        for operand in operands:
            self.users[operand][view] = None

    def _view_like(self, view: Node, operand: Node, axis: int) -> Node:
        graph = view.graph
        if view.op == "split":
            made = graph.split(operand, axis, view.attributes["sizes"])
        else:
            size = view.shape[view.attributes["axis"]]
            made = graph.slice(operand, axis, view.attributes["start"], size)
        for source in made.operands:
            self.users[source][made] = None
        return made
