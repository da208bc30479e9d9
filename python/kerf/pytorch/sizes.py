"""Sizes that may depend on the batch and the sequence, which `--batch` and `--seq` set later."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy

# An int, or a sympy expression in BATCH and SEQUENCE.
type Size = Any
# A value for each of the two.
type Binding = Mapping[Any, int]

BATCH = sympy.Symbol("batch", integer=True, positive=True)
SEQUENCE = sympy.Symbol("sequence", integer=True, positive=True)

# A condition is checked up to this size, and no larger one is then allowed.
LARGEST = 2**18


class NeedsFixedSizeError(Exception):
    """The model cannot be written so that it follows the batch or the sequence."""


def plain(size: Size) -> Size:
    return int(size) if isinstance(size, sympy.Integer) else size


def is_fixed(*sizes: Size) -> bool:
    return not any(isinstance(plain(size), sympy.Basic) for size in sizes)


def fixed(size: Size) -> int:
    if not is_fixed(size):
        raise NeedsFixedSizeError
    return int(size)


def product(sizes: Iterable[Size]) -> Size:
    return plain(math.prod(sizes))


def quotient(size: Size, factor: Size) -> Size | None:
    """`size / factor`, if that is whole whatever the batch and the sequence are."""
    if size == factor:
        return 1
    if is_fixed(size, factor):
        return size // factor if size % factor == 0 else None
    ratio = sympy.cancel(sympy.sympify(size) / factor)
    return plain(ratio) if ratio.is_integer else None


def surely_at_most(small: Size, large: Size) -> bool:
    gap = plain(large - small)
    return bool(gap >= 0 if is_fixed(gap) else sympy.expand(gap).is_nonnegative)


def bind(size: Size, binding: Binding) -> int:
    return int(size if is_fixed(size) else size.xreplace(dict(binding)))


def common_factors(factorings: Iterable[tuple[Size, ...]]) -> tuple[Size, ...]:
    """The coarsest factoring that refines all: (8, 4) and (2, 16) give (2, 4, 4).

    Where there is none, as for (2, 3) and (3, 2), it is their product alone.
    """
    first, *others = dict.fromkeys(factorings)
    if not others:
        return first
    cuts = {product(sizes[: i + 1]) for sizes in (first, *others) for i in range(len(sizes))}
    ordered = sorted(cuts, key=lambda cut: sum(quotient(cut, other) is not None for other in cuts))
    factors = tuple(map(quotient, ordered, [1, *ordered]))
    return (product(first),) if None in factors else factors


@dataclass(frozen=True)
class Range:
    least: int = 1
    most: int | None = None

    def narrowed(self, known: int, holds: Callable[[int], bool]) -> "Range":
        """The sizes around `known` for which `holds`, taking those to be one run."""
        # Tracing assumes sizes of at least 2, only so that 1 is not mistaken for a broadcast.
        least = _farthest(known, max(self.least, min(known, 2)), holds)
        most = _farthest(known, max(known, self.most or LARGEST), holds)
        return Range(self.least if least <= 2 else least, most)

    def unbroken(self, known: int, reach: int, holds: Callable[[int], bool]) -> "Range":
        """Stops before the nearest size on either side, within `reach`, for which `holds` fails."""
        below = range(known - 1, max(known - reach, self.least - 1), -1)
        above = range(known + 1, min(known + reach, (self.most or LARGEST) + 1))
        return Range(
            next((size + 1 for size in below if not holds(size)), self.least),
            next((size - 1 for size in above if not holds(size)), self.most),
        )


def _farthest(good: int, goal: int, holds: Callable[[int], bool]) -> int:
    if good == goal:
        return good
    # A condition such as "is a multiple of 8" fails next door, and may well hold at the goal.
    if not holds(good + (1 if goal > good else -1)):
        return good
    if holds(goal):
        return goal
    while abs(goal - good) > 1:
        middle = (good + goal) // 2
        good, goal = (middle, goal) if holds(middle) else (good, middle)
    return good
