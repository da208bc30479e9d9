"""How an ATen op gets its form in the graph dialect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kerf.pytorch.graph import Element, Graph
from kerf.pytorch.sizes import Size
from kerf.pytorch.view import View


@dataclass
class Call:
    """One use of an op, and what PyTorch says that it gives."""

    graph: Graph
    shapes: list[tuple[Size, ...]]
    element: Element
    # New values for the arguments that the op changes, by position.
    updates: dict[int, View] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.shapes[0]


# It takes the Call and then every argument of the op's schema, in order, with views for tensors.
# It returns a view or a list of them, which are then reshaped and converted to what PyTorch gives.
# None in that list is a result that Kerf cannot give.
type Lowering = Callable[..., Any]

TABLE: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    """Enters a function for each of `names`, such as "relu add.Tensor"."""

    def enter(lowering: Lowering) -> Lowering:
        TABLE.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return enter


def lower_all(lowerings: dict[str, Lowering]) -> None:
    for names, lowering in lowerings.items():
        lowers(names)(lowering)
