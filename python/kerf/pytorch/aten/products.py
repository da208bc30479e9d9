"""Matrix products of every spelling, as einsums of their operands' own axes."""

from collections.abc import Sequence

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Label
from kerf.pytorch.aten.table import Call, lowers
from kerf.pytorch.indexing import take
from kerf.pytorch.view import View


@lowers("matmul mm bmm mv dot")
def matmul(_: Call | None, a: View, b: View) -> View:
    a = a if a.rank > 1 else a.unsqueeze(0)
    b = b if b.rank > 1 else b.unsqueeze(1)
    batch = range(-max(a.rank, b.rank), -2)
    a_labels, b_labels = [*range(-a.rank, -2), "m", "k"], [*range(-b.rank, -2), "k", "n"]
    return f.contract(a, a_labels, b, b_labels, [*batch, "m", "n"])


@lowers("linear")
def _linear(call: Call, x: View, weight: View, bias: View | None) -> View:
    product = matmul(call, x, weight.permute(range(weight.rank)[::-1])).reshape(call.shape)
    return product if bias is None else f.add(product, bias)


@lowers("addmm baddbmm addmv")
def _add_product(call: Call, x: View, a: View, b: View, beta: float, alpha: float) -> View:
    product = f.mul(matmul(call, a, b).reshape(call.shape), alpha)
    return f.add(product, f.mul(x, beta)) if beta else product


@lowers("bilinear")
def _bilinear(call: Call, a: View, b: View, weight: View, bias: View | None) -> View:
    product = _einsum(call, "...i,oij,...j->...o", [a, weight, b])
    return product if bias is None else f.add(product, bias)


def _labels(term: str, rank: int) -> list[Label]:
    """The dimensions of an ellipsis are numbered from its end, since it broadcasts."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before + after) - rank, 0), *after]


@lowers("einsum")
def _einsum(call: Call, equation: str, operands: Sequence[View], _: object = None) -> View:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    wanted = _labels(right, len(call.shape))
    terms = zip(operands, left.split(","), strict=True)
    pending = [_without_repeats(x, _labels(term, x.rank)) for x, term in terms]

    x, labels = pending.pop(0)
    while pending:
        # Of the operands that are left, one that shares an index avoids an outer product.
        sharing = (i for i, (_, own) in enumerate(pending) if not set(own).isdisjoint(labels))
        y, y_labels = pending.pop(next(sharing, 0))
        later = [*wanted, *(label for _, own in pending for label in own)]
        x, labels = _summed(x, labels, [*later, *y_labels])
        y, y_labels = _summed(y, y_labels, [*later, *labels])
        kept = [label for label in dict.fromkeys([*labels, *y_labels]) if label in later]
        x, labels = f.contract(x, labels, y, y_labels, kept), kept
    x, labels = _summed(x, labels, wanted)
    return x.permute([labels.index(label) for label in wanted])


def _summed(x: View, labels: list[Label], kept: Sequence[Label]) -> tuple[View, list[Label]]:
    stay = [dim for dim, label in enumerate(labels) if label in kept]
    total = f.reduce("sum", x, [dim for dim in range(x.rank) if dim not in stay])
    return total.permute(stay), [labels[dim] for dim in stay]


def _without_repeats(x: View, labels: list[Label]) -> tuple[View, list[Label]]:
    """A label that stands twice takes a diagonal."""
    firsts = [labels.index(label) for label in labels]
    for dim, first in enumerate(firsts):
        if first != dim:
            x = take(x, dim, f.positions(x, first))
    stay = sorted(set(firsts))
    return x.permute(stay), [labels[dim] for dim in stay]
