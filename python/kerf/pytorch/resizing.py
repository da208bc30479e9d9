"""Checks that the compiler can follow `--batch` and `--seq` through a graph.

It finds the dimensions to resize by following indices from the inputs' tagged ones. So whatever
depends on a tag must be a multiple of it, and be joined to an input by indices.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from kerf.pytorch.graph import Node
from kerf.pytorch.sizes import Binding, Size, bind, is_fixed, product, quotient


def can_resize(nodes: Sequence[Node], written: Binding) -> bool:
    leaders: dict[Hashable, Hashable] = {}

    def leader(item: Hashable) -> Hashable:
        while (parent := leaders.get(item, item)) != item:
            leaders[item] = leaders.get(parent, parent)
            item = leaders[item]
        return item

    def join(a: Hashable, b: Hashable) -> None:
        leaders[leader(a)] = leader(b)

    places = []
    for node in nodes:
        if not all(map(_is_multiple_of_tags, node.shape)) or not _keeps_meaning(node, written):
            return False
        for i, value in enumerate((*node.operands, node)):
            for axis, size in enumerate(value.shape):
                for symbol in _symbols(size):
                    place = (value, axis, symbol)
                    index = node.indices[i][axis] if node.indices else None
                    join(place, symbol if node.op == "input" else (node, index, symbol, "index"))
                    places.append(place)
    return all(leader(place) == leader(place[2]) for place in places)


def _symbols(size: Size) -> Any:
    return () if is_fixed(size) else size.free_symbols


def _is_multiple_of_tags(size: Size) -> bool:
    factor = quotient(size, product(_symbols(size)))
    return factor is not None and is_fixed(factor)


def _keeps_meaning(node: Node, written: Binding) -> bool:
    """The compiler takes a slice that keeps its size for a shift, which keeps it at any size."""
    if node.op != "slice":
        return True
    before, after = (value.shape[node.attributes["axis"]] for value in (*node.operands, node))
    if not is_fixed(node.attributes["start"]):
        return False
    return bool(before == after) or (
        bind(before, written) != bind(after, written) and (is_fixed(before) or is_fixed(after))
    )
