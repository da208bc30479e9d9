"""Sums, extremes, variances, norms and softmax."""

import math
from collections.abc import Sequence
from functools import partial

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment
from kerf.pytorch.aten.table import Call, lower_all, lowers
from kerf.pytorch.indexing import concatenate, take, window
from kerf.pytorch.sizes import fixed, product
from kerf.pytorch.view import View

type Dims = int | Sequence[int] | None


def _dims(x: View, dims: Dims) -> Sequence[int]:
    return [dims] if isinstance(dims, int) else dims or range(x.rank)


def _over(kind: str, x: View, dims: Dims = None) -> View:
    if kind == "min":
        return f.neg(_over("max", f.neg(x), dims))
    return f.reduce(kind, x, _dims(x, dims))


def _reduction(kind: str, _: Call, x: View, dims: Dims = None, *__: object) -> View:
    return _over(kind, x, dims)


for _kind, _names in {
    "sum": "sum.dim_IntList",
    "mean": "mean.dim",
    "max": "amax",
    "min": "amin",
}.items():
    lowers(_names)(partial(_reduction, _kind))
    lowers(_kind)(lambda _, x, *__, kind=_kind: _over(kind, x))


def first_largest(x: View, dim: int) -> View:
    x = f.detach(x)
    is_largest = f.compare("eq", x, _over("max", x, dim))
    return f.convert(_over("min", f.select(is_largest, f.positions(x, dim), math.inf), dim), "i32")


def _extreme(largest: bool, _: Call, x: View, dim: int, keepdim: bool) -> list[View]:
    # Unlike amax, these give the whole gradient to one of several equal elements.
    at = first_largest(x if largest else f.neg(x), dim)
    return [take(x, dim, at), at]


def _position_of_extreme(largest: bool, call: Call, x: View, dim: int | None, _: bool) -> View:
    if dim is None:
        x, dim = x.reshape([product(x.shape)]), 0
    return _extreme(largest, call, x, dim, True)[1]


@lowers("topk")
def _topk(_: Call, x: View, count: int, dim: int, largest: bool, ordered: bool) -> list[View]:
    left, found = f.detach(x if largest else f.neg(x)), []
    # Whatever has been found must fall below every element, even one of -inf.
    left = f.maximum(left, -f.FLOAT_MAX)
    for _round in range(fixed(count)):
        found.append(first_largest(left, dim))
        left = f.select(f.compare("eq", f.positions(x, dim), found[-1]), -math.inf, left)
    at = concatenate(found, dim)
    return [take(x, dim, at), at]


@lowers("var_mean.correction")
def _variance_and_mean(_: Call, x: View, dims: Dims, lost: float | None, *__: object) -> list[View]:
    mean = _over("mean", x, dims)
    centred = f.sub(x, mean)
    variance = _over("mean", f.mul(centred, centred), dims)
    if lost != 0:
        count = f.number(x.graph, product(x.shape[dim] for dim in _dims(x, dims)))
        variance = f.mul(variance, f.div(count, f.sub(count, 1 if lost is None else lost)))
    return [variance, mean]


def _root(x: View, degree: float = 2) -> View:
    """With a gradient of zero at zero, as PyTorch's norms have."""
    is_zero = f.compare("eq", x, 0)
    safe = f.select(is_zero, 1, x)
    root = f.function("sqrt", safe) if degree == 2 else f.function("pow", safe, 1 / degree)
    return f.select(is_zero, 0, root)


@lowers("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim")
def _norm(_: Call, x: View, degree: float | None, dims: Dims = None, *__: object) -> View:
    if degree is None or degree == 2:
        return _root(_over("sum", f.mul(x, x), dims))
    if math.isinf(degree):
        return _over("max" if degree > 0 else "min", f.absolute(x), dims)
    if degree in (0, 1):
        return _over("sum", f.absolute(x) if degree else f.compare("ne", x, 0), dims)
    return _root(_over("sum", f.function("pow", f.absolute(x), degree), dims), degree)


@lowers("cdist")
def _distances(call: Call, a: View, b: View, degree: float, _: object) -> View:
    differences = f.sub(a.unsqueeze(a.rank - 1), b.unsqueeze(b.rank - 2))
    distances: View = _norm(call, differences, degree, -1)
    return distances


def _shifted_log_sum(x: View, dims: Dims) -> tuple[View, View]:
    top = _over("max", f.detach(x), dims)
    return top, f.log(_over("sum", f.exp(f.sub(x, top)), dims))


@lowers("log_softmax.int _log_softmax")
def log_softmax(_: Call, x: View, dim: int, *__: object) -> View:
    top, log_sum = _shifted_log_sum(x, dim)
    return f.sub(f.sub(x, top), log_sum)


@lowers("prod.dim_int")
def _product(_: Call, x: View, dim: int, *__: object) -> View:
    while x.shape[dim] != 1:
        half = (fixed(x.shape[dim]) + 1) // 2
        x = f.mul(window(x, dim, 0, half), window(x, dim, half, half, 1))
    return x


@lowers("cumsum")
def _cumsum(call: Call, x: View, dim: int, _: object) -> View:
    dim %= x.rank
    aligned = Alignment((f.convert(x, call.element), range(x.rank)), solid=[dim])
    return aligned.apply(
        "cumsum", aligned.indices[0], range(x.rank), call.element, aligned.letters[dim]
    )


lower_all(
    {
        "any any.dim any.dims": lambda c, x, *rest: _reduction("max", c, f.convert(x, "i1"), *rest),
        "all all.dim all.dims": lambda c, x, *rest: _reduction("min", c, f.convert(x, "i1"), *rest),
        "max.dim": partial(_extreme, True),
        "min.dim": partial(_extreme, False),
        "argmax": partial(_position_of_extreme, True),
        "argmin": partial(_position_of_extreme, False),
        "var.correction": lambda *arguments: _variance_and_mean(*arguments)[0],
        "std.correction": lambda *arguments: _root(_variance_and_mean(*arguments)[0]),
        "logsumexp": lambda _, x, dims, keepdim: f.add(*_shifted_log_sum(x, dims)),
        "softmax.int _softmax": lambda _, x, dim, *__: f.along_rows("softmax", x, [dim]),
    }
)
