"""Embeddings, indexing by tensors, and their transposes."""

from collections.abc import Sequence

import torch

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment
from kerf.pytorch.arithmetic import Operand
from kerf.pytorch.aten.table import Call, lowers
from kerf.pytorch.evaluation import evaluate
from kerf.pytorch.graph import NotExpressibleError
from kerf.pytorch.indexing import keep_inside, scatter, take, window
from kerf.pytorch.sizes import Size, bind, product, quotient
from kerf.pytorch.view import View


@lowers("embedding")
def _embedding(
    _: Call, table: View, ids: View, padding: int, by_frequency: bool, *__: object
) -> View:
    if by_frequency:
        raise NotExpressibleError("not with scale_grad_by_freq")
    keep_inside(ids, table.shape[0])
    aligned = Alignment((table, "vw"), (ids, range(ids.rank)), solid=["v", "w"])
    columns = aligned.letters_of("vw")
    aligned.arrange(0, columns)
    letters, labels = aligned.indices[1] + columns[1], [*range(ids.rank), "w"]
    frozen_row = padding if padding >= 0 else None
    return aligned.apply("embedding", letters, labels, whole=columns, frozen_row=frozen_row)


@lowers("embedding_bag.padding_idx")
def _embedding_bag(
    call: Call,
    table: View,
    ids: View,
    offsets: View,
    by_frequency: bool,
    mode: int,
    _: bool,
    weights: View | None,
    ends_with_length: bool,
    padding: int | None,
) -> list[View | None]:
    bags, written = call.shape[0], call.graph.written
    length = quotient(ids.shape[0], bags)
    if (
        length is None
        or offsets.node.source
        or not torch.equal(
            evaluate(offsets.dense(), written).long(),
            torch.arange(bind(offsets.shape[0], written)) * bind(length, written),
        )
    ):
        raise NotExpressibleError("only for ids of [bags, length], without offsets")
    ids = ids.reshape([bags, length])
    rows = _embedding(call, table, ids, -1, by_frequency)
    if weights is not None:
        rows = f.mul(rows, weights.reshape([bags, length, 1]))
    kind = ("sum", "mean", "max")[mode]
    if padding is None:
        return [f.reduce(kind, rows, [1]), None, None, None]
    counts = f.compare("ne", ids, padding).unsqueeze(2)
    count = f.reduce("sum", counts, [1])
    if kind == "max":
        result = f.select(count, f.reduce("max", f.select(counts, rows, -f.FLOAT_MAX), [1]), 0)
    else:
        result = f.reduce("sum", f.select(counts, rows, 0), [1])
    return [f.div(result, f.maximum(count, 1)) if kind == "mean" else result, None, None, None]


def _cropped(x: View, like: View, dim: int | None) -> View:
    """A gather's index may be shorter than its operand in the other dimensions."""
    for i in range(x.rank):
        if dim is None or i != dim % x.rank:
            x = window(x, i, 0, like.shape[i])
    return x


@lowers("gather")
def _gather(_: Call, x: View, dim: int, at: View, sparse: bool) -> View:
    return take(_cropped(x, at, dim), dim, at)


def _along(x: View, dim: int, at: View) -> View:
    return at.reshape([product(at.shape), *[1] * (x.rank - 1 - dim % x.rank)])


@lowers("index_select")
def _index_select(_: Call, x: View, dim: int, at: View) -> View:
    return take(x, dim, _along(x, dim, at))


def _from_start(at: View, size: Size) -> View:
    # An input that is used as it is gets its range checked when it is read.
    if at.node.op in ("iota", "input"):
        return at
    return f.select(f.compare("lt", at, 0), f.add(at, size), at)


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(_: Call, x: View, indices: Sequence[View | None]) -> View:
    used = {dim: at for dim, at in enumerate(indices) if at is not None}
    rank = max(at.rank for at in used.values())
    # The dimensions of the indices go before all of x's, and those that are indexed shrink to 1.
    result = x.unsqueeze(0, rank)
    for dim, at in used.items():
        at = _from_start(at, x.shape[dim])
        result = take(result, rank + dim, at.unsqueeze(at.rank, x.rank))
    others = [rank + dim for dim in range(x.rank) if dim not in used]
    before = min(used) if max(used) - min(used) + 1 == len(used) else 0
    return result.permute([*others[:before], *range(rank), *others[before:]])


def _written(x: View, dim: int, at: View, rows: View, accumulate: bool) -> View:
    """`x` with `rows` added or written at `at`, which broadcasts against them."""
    dim %= x.rank
    at = at.unsqueeze(0, x.rank - at.rank)
    if at.shape[dim] == 1:
        return f.select(
            f.compare("eq", f.positions(x, dim), at), f.add(x, rows) if accumulate else rows, x
        )
    total = scatter(rows, dim, at, x.shape[dim])
    if accumulate:
        return f.add(x, total)
    # PyTorch leaves open which of several writes to one place stays. This takes their mean.
    count = scatter(f.number(x.graph, 1.0).expand(at.shape), dim, at, x.shape[dim])
    return f.select(count, f.div(total, f.maximum(count, 1)), x)


def _scatter(x: View, dim: int, at: View, rows: Operand, accumulate: bool) -> View:
    if any(at.shape[i] != x.shape[i] for i in range(x.rank) if i != dim % x.rank):
        raise NotExpressibleError("only with an index as large as the tensor in other dimensions")
    if isinstance(rows, View):
        return _written(x, dim, at, _cropped(rows, at, None), accumulate)
    return _written(x, dim, at, f.number(x.graph, rows, x.element).expand(at.shape), accumulate)


lowers("scatter_add")(lambda _, x, dim, at, rows: _scatter(x, dim, at, rows, True))
lowers("scatter.src scatter.value")(lambda _, x, dim, at, rows: _scatter(x, dim, at, rows, False))


@lowers("index_add")
def _index_add(_: Call, x: View, dim: int, at: View, rows: View, alpha: float) -> View:
    return _written(x, dim, _along(x, dim, at), f.mul(rows, alpha), True)


@lowers("index_put")
def _index_put(
    _: Call, x: View, indices: Sequence[View | None], values: View, accumulate: bool
) -> View:
    (dim, at), *others = ((dim, at) for dim, at in enumerate(indices) if at is not None)
    if others:
        raise NotExpressibleError("only with one index tensor")
    rest = x.rank - dim - (at.rank if at.element == "i1" else 1)
    if at.element == "i1":
        if product(values.shape[: max(values.rank - rest, 0)]) != 1:
            raise NotExpressibleError("only with one value for all of a mask; use torch.where")
        values = values.reshape(values.shape[max(values.rank - rest, 0) :])
        return f.select(at.unsqueeze(at.rank, rest), f.add(x, values) if accumulate else values, x)
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    rows = values.expand([*before, *at.shape, *after]).reshape([*before, product(at.shape), *after])
    return _written(x, dim, _along(x, dim, _from_start(at, x.shape[dim])), rows, accumulate)


@lowers("one_hot")
def _one_hot(call: Call, ids: View, classes: Size) -> View:
    return f.compare("eq", ids.unsqueeze(ids.rank), f.iota(call.graph, call.shape[-1]))
