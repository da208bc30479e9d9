"""Norms, dropout, and the losses of classification. PyTorch's decompositions give the others."""

from collections.abc import Sequence

import torch

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment
from kerf.pytorch.aten.reductions import log_softmax
from kerf.pytorch.aten.table import Call, lowers
from kerf.pytorch.indexing import take
from kerf.pytorch.sizes import Size, quotient
from kerf.pytorch.view import View

# The label that graph.cross_entropy ignores.
IGNORED = -100
# ATen's reductions of a loss.
NONE, MEAN = 0, 1


def _affine(x: View, weight: View | None, bias: View | None, trailing: int = 0) -> View:
    if weight is not None:
        x = f.mul(x, weight.unsqueeze(weight.rank, trailing))
    return x if bias is None else f.add(x, bias.unsqueeze(bias.rank, trailing))


@lowers("layer_norm")
def _layer_norm(
    _: Call,
    x: View,
    shape: Sequence[Size],
    weight: View | None,
    bias: View | None,
    epsilon: float,
    *__: object,
) -> View:
    normal = f.along_rows("layer_norm", x, range(-len(shape), 0), epsilon=float(epsilon))
    return _affine(normal, weight, bias)


@lowers("rms_norm")
def _rms_norm(
    _: Call, x: View, shape: Sequence[Size], weight: View | None, epsilon: float | None
) -> View:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else float(epsilon)
    return _affine(
        f.along_rows("rms_norm", x, range(-len(shape), 0), epsilon=epsilon), weight, None
    )


def _normalise(x: View, kept: Sequence[int], epsilon: float) -> tuple[View, View, View]:
    """Over all dimensions but `kept`. Also the mean and the unbiased variance, of that shape."""
    aligned = Alignment((x, range(x.rank)))
    own = aligned.indices[0]
    letters = own + "".join(letter for letter in aligned.sizes if letter not in own)
    aligned.arrange(0, letters)
    apart = aligned.letters_of(kept)
    node = aligned.add("batch_norm", letters, "f32", letters, kept=apart, epsilon=float(epsilon))
    shape = [aligned.sizes[letter] for letter in apart]
    mean, variance = (
        aligned.view(
            x.graph.add("result", [node], shape, "f32", [letters, apart], apart, index=i),
            apart,
            kept,
        )
        for i in (1, 2)
    )
    return aligned.view(node, letters, range(x.rank)), mean, variance


def _running_norm(
    call: Call,
    kept: Sequence[int],
    x: View,
    weight: View | None,
    bias: View | None,
    mean: View | None,
    variance: View | None,
    from_batch: bool,
    momentum: float,
    epsilon: float,
    *_: object,
) -> View:
    trailing = x.rank - 2
    if not from_batch and mean is not None and variance is not None:
        scale = f.function("rsqrt", f.add(variance, epsilon))
        normal = _affine(f.sub(x, mean.unsqueeze(1, trailing)), scale, None, trailing)
        return _affine(normal, weight, bias, trailing)
    normal, *statistics = _normalise(x, kept, epsilon)
    for position, running, seen in zip((3, 4), (mean, variance), statistics, strict=True):
        if running is not None:
            seen = f.reduce("mean", seen, range(seen.rank - 1)).reshape(running.shape)
            call.updates[position] = f.add(
                f.mul(running, f.sub(f.number(x.graph, 1.0), momentum)), f.mul(seen, momentum)
            )
    return _affine(normal, weight, bias, trailing)


lowers("batch_norm")(lambda call, *arguments: _running_norm(call, [1], *arguments))
lowers("instance_norm")(lambda call, *arguments: _running_norm(call, [0, 1], *arguments))


@lowers("group_norm")
def _group_norm(
    _: Call,
    x: View,
    groups: int,
    weight: View | None,
    bias: View | None,
    epsilon: float,
    *__: object,
) -> View:
    grouped = x.unflatten(1, (groups, quotient(x.shape[1], groups)))
    normal = _normalise(grouped, [0, 1], epsilon)[0].reshape(x.shape)
    return _affine(normal, weight, bias, x.rank - 2)


@lowers("dropout")
def dropout(_: Call, x: View, rate: float, training: bool) -> View:
    if not training or rate == 0:
        return x
    if rate == 1:
        return f.mul(x, 0)
    # Elements that are copies of each other are still dropped apart.
    aligned = Alignment((x, range(x.rank)))
    own = aligned.indices[0]
    letters = own + "".join(letter for letter in aligned.sizes if letter not in own)
    aligned.arrange(0, letters)
    return aligned.apply("dropout", letters, range(x.rank), rate=float(rate), site=x.graph.unique())


@lowers("feature_dropout")
def _channel_dropout(call: Call, x: View, rate: float, training: bool) -> View:
    ones = f.number(x.graph, 1.0).expand([*x.shape[:2], *[1] * (x.rank - 2)])
    return f.mul(x, dropout(call, ones, rate, training))


def _reduced(losses: View, weights: View, reduction: int) -> View:
    if reduction == NONE:
        return losses
    total = f.reduce("sum", losses, range(losses.rank))
    return (
        f.div(total, f.reduce("sum", weights, range(weights.rank))) if reduction == MEAN else total
    )


def _classes_last(x: View) -> View:
    return x.permute([0, *range(2, x.rank), 1]) if x.rank > 2 else x


def _label_weights(labels: View, weight: View | None, ignored: int) -> View:
    counts = f.compare("ne", labels, ignored)
    if weight is None:
        return f.convert(counts, "f32")
    return f.select(counts, _at_label(weight.unsqueeze(0, labels.rank), labels, ignored), 0)


def _at_label(x: View, labels: View, ignored: int) -> View:
    at = f.select(f.compare("ne", labels, ignored), labels, 0)
    return take(x, -1, at.unsqueeze(at.rank)).reshape(labels.shape)


@lowers("nll_loss_nd nll_loss nll_loss2d")
def _nll_loss(
    _: Call, x: View, labels: View, weight: View | None, reduction: int, ignored: int
) -> View:
    weights = _label_weights(labels, weight, ignored)
    chosen = f.select(weights, _at_label(_classes_last(x), labels, ignored), 0)
    return _reduced(f.neg(f.mul(chosen, weights)), weights, reduction)


@lowers("cross_entropy_loss")
def _cross_entropy(
    call: Call,
    logits: View,
    target: View,
    weight: View | None,
    reduction: int,
    ignored: int,
    smoothing: float,
) -> View:
    logits = _classes_last(logits)
    rows = logits.shape[:-1]

    def against(shares: View | float) -> View:
        terms = f.mul(_affine(log_softmax(call, logits, -1), weight, None), shares)
        return f.neg(f.reduce("sum", terms, [-1])).reshape(rows)

    uniform = f.div(f.number(call.graph, smoothing), logits.shape[-1]) if smoothing else 0.0
    if target.element == "f32":
        losses = against(f.add(f.mul(_classes_last(target), 1 - smoothing), uniform))
        return f.reduce(
            "mean" if reduction == MEAN else "sum", losses, range(losses.rank) if reduction else []
        )

    weights = _label_weights(target, weight, ignored)
    counts = f.compare("ne", target, ignored)
    losses = _row_losses(
        logits, target if ignored == IGNORED else f.select(counts, target, IGNORED)
    )
    if weight is not None:
        losses = f.mul(losses, weights)
    if smoothing:
        losses = f.add(f.mul(losses, 1 - smoothing), f.select(counts, against(uniform), 0))
    return _reduced(losses, weights, reduction)


def _row_losses(logits: View, labels: View) -> View:
    rows = range(labels.rank)
    aligned = Alignment((logits, [*rows, "classes"]), (labels, rows), solid=["classes"])
    classes = aligned.letters["classes"]
    letters = "".join(dict.fromkeys("".join(aligned.indices).replace(classes, "")))
    aligned.arrange(0, letters + classes)
    aligned.arrange(1, letters)
    return aligned.apply("cross_entropy", letters, rows, whole=classes)
