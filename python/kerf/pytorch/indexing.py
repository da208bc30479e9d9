"""Slices, concatenation, gathers and constant tensors, for views."""

from collections.abc import Sequence
from functools import reduce

import torch

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment
from kerf.pytorch.evaluation import ELEMENTWISE, UnknownValueError, evaluate
from kerf.pytorch.graph import Element, Graph, Node, NotExpressibleError
from kerf.pytorch.sizes import Binding, Size, bind, is_fixed, quotient
from kerf.pytorch.view import Axis, View, broadcast_dimension


def element_of(dtype: torch.dtype) -> Element:
    return "f32" if dtype.is_floating_point else "i1" if dtype == torch.bool else "i32"


def constant(graph: Graph, values: torch.Tensor) -> View:
    """`values`, as a formula where there is a short one."""
    shape = values.shape
    for dim in range(values.dim()):
        first = values.narrow(dim, 0, 1)
        if torch.equal(values, first.expand_as(values)):
            values = first
    return _compact_constant(graph, values.squeeze()).reshape(values.shape).expand(shape)


def _compact_constant(graph: Graph, values: torch.Tensor) -> View:
    element = element_of(values.dtype)
    if values.dim() == 0:
        return f.number(graph, values.item(), element)
    if values.dim() == 1 and element == "i32" and bool((values.diff() == 1).all()):
        return f.add(f.iota(graph, len(values)), int(values[0]))
    if (diagonal := find_diagonal(values)) is not None:
        sides = (f.number(graph, side.item(), element) for side in (values[-1, 0], values[0, -1]))
        return f.select(lower_triangle(graph, len(values), values.shape[1], diagonal), *sides)
    if element == "f32":
        values = values.double().clamp(-f.FLOAT_MAX, f.FLOAT_MAX).where(values.isfinite(), values)
        stored = values.float()
    else:
        stored = values.int()
        if not torch.equal(stored.long(), values.long()):
            raise NotExpressibleError(f.TOO_WIDE)
    data = stored.contiguous().numpy().tobytes()
    node = graph.add("constant", [], values.shape, element_of(stored.dtype), data=data)
    return f.convert(View.of(node), element)


def find_diagonal(values: torch.Tensor) -> int | None:
    """For a matrix that has one value up to a diagonal and another above it, that diagonal."""
    if values.dim() != 2 or values[-1, 0] == values[0, -1]:
        return None
    lower, upper = values[-1, 0], values[0, -1]
    diagonal = int((values[0] == lower).sum() - (values[:, 0] == upper).sum())
    diagonal -= bool(values[0, 0] == lower)
    below = torch.ones_like(values, dtype=torch.bool).tril(diagonal)
    return diagonal if torch.equal(values, torch.where(below, lower, upper)) else None


def lower_triangle(graph: Graph, rows: Size, columns: Size, diagonal: Size = 0) -> View:
    return f.compare(
        "le", f.iota(graph, columns), f.add(f.iota(graph, rows), diagonal).unsqueeze(1)
    )


def window(x: View, dim: int, start: Size, size: Size, fill: float | None = None) -> View:
    """`size` positions along `dim` from `start`. Without a `fill`, `x` has all of them."""
    dim %= x.rank
    if start == 0 and size == x.shape[dim]:
        return x
    if not x.varies_along(dim):
        stretched = x.with_dimension(dim, broadcast_dimension(size))
        if fill is None or x.node.number == fill:
            return stretched
        inside = within(stretched, dim, -start, x.shape[dim])
        return f.select(inside, stretched, f.number(x.graph, fill, x.element))
    if len(x.dims[dim]) > 1:
        major = x.dims[dim][0].size
        minor = quotient(x.shape[dim], major)
        first, count = quotient(start, minor), quotient(size, minor)
        if first is not None and count is not None:
            part = window(x.unflatten(dim, (major, minor)), dim, first, count, fill)
            return part.reshape((*x.shape[:dim], size, *x.shape[dim + 1 :]))
    if not is_fixed(start) and fill is None:
        at = f.add(f.iota(x.graph, size), start)
        return take(x, dim, at.unsqueeze(1, x.rank - 1 - dim))
    x = x.solid(dim)
    axis = x.dims[dim][0].position
    assert axis is not None
    node = _slice(x.node, axis, start, size, fill)
    x = View(node, x.dims).with_dimension(dim, (Axis(size, axis),))
    return x.without_unit_axis(dim)


def _slice(node: Node, axis: int, start: Size, size: Size, fill: float | None) -> Node:
    """Part of a formula of positions is that formula of fewer positions."""
    graph = node.graph
    if fill is not None or node.source or size == 1 or node.op not in ("iota", *ELEMENTWISE):
        return graph.slice(node, axis, start, size, fill)
    if node.op == "iota":
        return f.add(f.iota(graph, size), start).node
    letter = node.indices[-1][axis]
    operands = [
        _slice(operand, own.index(letter), start, size, None) if letter in own else operand
        for operand, own in zip(node.operands, node.indices, strict=False)
    ]
    shape = (*node.shape[:axis], size, *node.shape[axis + 1 :])
    return graph.add(node.op, operands, shape, node.element, node.indices, **node.attributes)


def within(x: View, dim: int, start: Size, size: Size) -> View:
    """True at `size` positions from `start` along `dim` of `x`."""
    at = f.positions(x, dim)
    if size == 1:
        return f.compare("eq", at, start)
    from_start = f.compare("ge", at, start)
    if start + size == x.shape[dim]:
        return from_start
    return f.select(from_start, f.compare("lt", at, start + size), False)


def concatenate(parts: Sequence[View], dim: int) -> View:
    dim %= parts[0].rank
    sizes = [part.shape[dim] for part in parts]
    total = sum(sizes)
    if len(parts) > 1 and len(set(sizes)) == 1 and not is_fixed(total):
        # As a new axis, which leaves the batch or the sequence as it is.
        stacked = concatenate([part.unsqueeze(dim) for part in parts], dim)
        return stacked.reshape((*parts[0].shape[:dim], total, *parts[0].shape[dim + 1 :]))
    padded = (window(part, dim, -sum(sizes[:i]), total, 0) for i, part in enumerate(parts))
    return reduce(f.add, padded)


def replace(x: View, dim: int, start: Size, part: View) -> View:
    """`x` with `part` written over it along `dim`."""
    size = part.shape[dim]
    if size == x.shape[dim]:
        return part
    if part.varies_along(dim):
        part = window(part, dim, -start, x.shape[dim], 0)
    else:
        part = part.with_dimension(dim, ())
    return f.select(within(x, dim, start, size), part, x)


def take(x: View, dim: int, at: View) -> View:
    """Like `torch.take_along_dim`: `x` and `at` broadcast in all other dimensions."""
    dim %= x.rank
    at = at.unsqueeze(0, x.rank - at.rank)
    labels = [*range(dim), "picked", *range(dim + 1, x.rank)]
    shape = [x.shape[i] if i != dim and x.dims[i] else at.shape[i] for i in range(x.rank)]
    if not x.varies_along(dim):
        return x.with_dimension(dim, ()).expand(shape)
    if at.node.op == "iota":
        target = next(i for i in range(at.rank) if at.varies_along(i))
        if at.node.shape[0] == at.shape[target] == x.shape[dim] and (
            target == dim or not x.varies_along(target)
        ):
            return x.with_dimension(dim, ()).with_dimension(target, x.dims[dim]).expand(shape)
    keep_inside(at, x.shape[dim])
    aligned = Alignment((x, labels), (at, range(x.rank)), solid=["picked"])
    picked = aligned.letters["picked"]
    own, others = aligned.indices
    letters = own.replace(picked, "".join(letter for letter in others if letter not in own))
    return aligned.apply("take", letters, range(x.rank), x.element, picked)


def scatter(rows: View, dim: int, at: View, size: Size) -> View:
    """The transpose of `take`: adds `rows` into zeros that have `size` positions along `dim`."""
    dim %= rows.rank
    aligned = Alignment((f.convert(rows, "f32"), range(rows.rank)), (at, range(rows.rank)))
    everything = aligned.letters_of(range(rows.rank))
    aligned.arrange(0, everything)
    summed = aligned.letters[dim]
    aligned.arrange(1, [c for c in everything if c in summed or c in aligned.indices[1]])
    target = aligned.letters[dim] = aligned.letter(size)
    before = aligned.letters_of(range(dim))
    letters = before + target + everything[len(before + summed) :]
    return aligned.apply("scatter", letters, range(rows.rank), whole=everything + target)


def keep_inside(at: View, size: Size) -> None:
    """Limits the sequence to what a table of positions has rows for; past them it gives zeros."""
    node = at.node
    if node.source or len(node.shape) != 1 or is_fixed(*node.shape):
        return

    def holds(binding: Binding) -> bool:
        try:
            return int(evaluate(node, binding).max()) < bind(size, binding)
        except UnknownValueError:
            return True

    at.graph.require((node, size), holds)
