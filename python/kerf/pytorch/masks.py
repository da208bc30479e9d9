"""Recognises the attention masks that the fused op has, in time and memory linear in the length.

A mask is a formula of the query's position, the key's, and perhaps one flag for each key. Interval
arithmetic bounds that formula, for all queries at once, over the keys up to each query and over
those after it. A mask is causal if the first bounds are both "visible" and the second "hidden".
Whatever that does not prove is not recognised.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from kerf.pytorch import arithmetic as f
from kerf.pytorch.evaluation import ELEMENTWISE, UnknownValueError, evaluate
from kerf.pytorch.graph import Node
from kerf.pytorch.sizes import Binding, bind
from kerf.pytorch.view import Axis, View

# Added to a score, this leaves a probability of exactly zero.
HIDING_BIAS = -1e4

# What an axis of a value is in the mask: the query's position, the key's, or one before those.
QUERY, KEY = "query", "key"
type Roles = tuple[str | tuple[int, int], ...]


@dataclass(frozen=True)
class Pattern:
    causal: bool = False
    # A query sees this many keys, ending with its own.
    window: int | None = None
    # What the flag of a visible key is, if keys have flags.
    visible_flag: bool | None = None


class Interval(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


def recognise(mask: View) -> tuple[Pattern, View | None] | None:
    """The pattern of a mask of [..., queries, keys], and its [..., keys] flags if it has any."""
    if any(len(dim) > 1 for dim in mask.dims[-2:]):
        return None
    roles: dict[int | None, str | tuple[int, int]] = {}
    for dim, axes in enumerate(mask.dims):
        for i, axis in enumerate(axes):
            roles[axis.position] = {mask.rank - 2: QUERY, mask.rank - 1: KEY}.get(dim, (dim, i))
    prover = _Prover(mask, tuple(roles[i] for i in range(len(mask.node.shape))))
    pattern = prover.find(mask.graph.written)
    if pattern is None:
        return None
    mask.graph.require((mask, pattern), lambda binding: prover.proves(pattern, binding))
    return pattern, prover.visible_keys(pattern)


class _Prover:
    def __init__(self, mask: View, roles: Roles) -> None:
        self.mask, self.roles = mask, roles
        self.flags: tuple[Node, Roles] | None = None
        self._tables: dict[Hashable, torch.Tensor] = {}

    def table(self, node: Node, binding: Binding) -> torch.Tensor:
        key = (node, *binding.values())
        if key not in self._tables:
            self._tables[key] = evaluate(node, binding).double()
        return self._tables[key]

    def find(self, binding: Binding) -> Pattern | None:
        keys = torch.arange(bind(self.mask.shape[-1], binding))
        last = torch.full_like(keys, bind(self.mask.shape[-2], binding) - 1)
        for flag in (True, False):
            try:
                seen = self._is_visible(_Region(self, binding, flag, last, keys, keys).bounds())
            except UnknownValueError:
                return None
            visible_flag = flag if self.flags else None
            for causal, window in ((False, None), (True, None), (True, int(seen.sum()))):
                pattern = Pattern(causal, window, visible_flag)
                if window != 0 and self.proves(pattern, binding):
                    return pattern
        return None

    def proves(self, pattern: Pattern, binding: Binding) -> bool:
        queries = torch.arange(bind(self.mask.shape[-2], binding))
        start, end = queries * 0, torch.full_like(queries, bind(self.mask.shape[-1], binding) - 1)
        first = (queries - pattern.window + 1).clamp(min=0) if pattern.window else start
        last = queries.minimum(end) if pattern.causal else end
        flag = pattern.visible_flag is not False

        def bounds(flag: bool, first: torch.Tensor, last: torch.Tensor) -> Interval:
            some = first <= last
            return _Region(self, binding, flag, queries[some], first[some], last[some]).bounds()

        try:
            hidden = [bounds(flag, start, first - 1), bounds(flag, last + 1, end)]
            if self.flags:
                hidden.append(bounds(not flag, start, end))
            visible = bounds(flag, first, last)
        except UnknownValueError:
            return False
        # Flags can hide all of a query's keys, and a finite bias would then hide none.
        most = -math.inf if self.flags else HIDING_BIAS
        most = 0 if self.mask.element == "i1" else most
        return bool(self._is_visible(visible).all()) and all(
            bool((interval.high <= most).all()) for interval in hidden
        )

    def _is_visible(self, interval: Interval) -> torch.Tensor:
        value = 1 if self.mask.element == "i1" else 0
        return (interval.low == value) & (interval.high == value)

    def visible_keys(self, pattern: Pattern) -> View | None:
        if not self.flags:
            return None
        node, roles = self.flags
        position = {role: i for i, role in enumerate(roles)}
        dims = [
            tuple(Axis(axis.size, position.get((dim, i))) for i, axis in enumerate(axes))
            for dim, axes in enumerate(self.mask.dims[:-2])
        ]
        flags = View(node, (*dims, (Axis(self.mask.shape[-1], position[KEY]),)))
        return flags if pattern.visible_flag else f.select(flags, False, True)


@dataclass
class _Region:
    """For each of some queries, the keys from `first` to `last`, if all have this flag."""

    prover: _Prover
    binding: Binding
    flag: bool
    queries: torch.Tensor
    first: torch.Tensor
    last: torch.Tensor

    def bounds(self) -> Interval:
        known: dict[tuple[Node, Roles], Interval] = {}

        def visit(node: Node, roles: Roles) -> Interval:
            if (node, roles) not in known:
                known[node, roles] = compute(node, roles)
            return known[node, roles]

        def compute(node: Node, roles: Roles) -> Interval:
            if node.source and node.element == "i1" and QUERY not in roles and KEY in roles:
                return self._flags(node, roles)
            is_formula = node.op in ELEMENTWISE and (node.source or len(roles) > 1)
            if not is_formula:
                return self._table(node, roles)
            role = dict(zip(node.indices[-1], roles, strict=True))
            pairs = zip(node.operands, node.indices, strict=False)
            return _apply(node, [visit(x, tuple(role[c] for c in own)) for x, own in pairs])

        low, high = visit(self.prover.mask.node, self.prover.roles)
        return Interval(low.expand_as(self.queries), high.expand_as(self.queries))

    def _flags(self, node: Node, roles: Roles) -> Interval:
        if self.prover.flags not in (None, (node, roles)):
            raise UnknownValueError
        self.prover.flags = (node, roles)
        value = torch.tensor(float(self.flag), dtype=torch.float64)
        return Interval(value, value)

    def _table(self, node: Node, roles: Roles) -> Interval:
        if not {QUERY, KEY}.issuperset(roles):
            raise UnknownValueError
        table = self.prover.table(node, self.binding)
        if KEY not in roles:
            values = table[self.queries] if roles else table
            return Interval(values, values)
        table = table.movedim(roles.index(KEY), -1)
        rows = (self.queries,) if QUERY in roles else ()

        if bool((table.diff() >= 0).all()):
            return Interval(table[*rows, self.first], table[*rows, self.last])

        def highest(values: torch.Tensor) -> torch.Tensor:
            # Exact for keys that reach either end, and for a table that only rises or falls.
            up_to, onward = values.cummax(-1).values, values.flip(-1).cummax(-1).values.flip(-1)
            return up_to[*rows, self.last].minimum(onward[*rows, self.first])

        return Interval(-highest(-table), highest(table))


def _apply(node: Node, operands: list[Interval]) -> Interval:
    a, b = operands[0], operands[-1]
    match node.op:
        case "select":
            yes, no = operands[1:]
            low = yes.low.where(a.low > 0, no.low.where(a.high == 0, yes.low.minimum(no.low)))
            high = yes.high.where(a.low > 0, no.high.where(a.high == 0, yes.high.maximum(no.high)))
            return Interval(low, high)
        case "compare":
            return _compare(node.attributes["predicate"], a, b)
        case "copy":
            return a if node.element == "f32" else Interval(a.low.trunc(), a.high.trunc())
        case "neg":
            return Interval(-a.high, -a.low)
        case "abs":
            return Interval(a.low.maximum(-a.high).clamp(min=0), a.high.maximum(-a.low))
        case "add" | "sub" | "mul" | "min" | "max":
            corners = [ELEMENTWISE[node.op](x, y) for x in a for y in b]
            return Interval(*torch.stack(torch.broadcast_tensors(*corners)).aminmax(dim=0))
    raise UnknownValueError


def _compare(predicate: str, a: Interval, b: Interval) -> Interval:
    if predicate in ("eq", "ne"):
        always, sometimes = (
            (a.low == b.high) & (a.high == b.low),
            (a.low <= b.high) & (b.low <= a.high),
        )
        if predicate == "ne":
            always, sometimes = ~sometimes, ~always
    else:
        holds = getattr(torch, predicate)
        ends = holds(a.high, b.low), holds(a.low, b.high)
        always, sometimes = ends[0] & ends[1], ends[0] | ends[1]
    return Interval(always.double(), sometimes.double())
