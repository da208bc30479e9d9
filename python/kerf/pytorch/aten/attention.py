"""scaled_dot_product_attention: the fused op where its mask allows, and otherwise written out."""

import math

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment, Label
from kerf.pytorch.aten.layers import dropout
from kerf.pytorch.aten.products import matmul
from kerf.pytorch.aten.table import Call, lowers
from kerf.pytorch.indexing import lower_triangle
from kerf.pytorch.masks import Pattern, recognise
from kerf.pytorch.sizes import fixed, quotient
from kerf.pytorch.view import View


@lowers("scaled_dot_product_attention")
def _attention(
    call: Call,
    q: View,
    k: View,
    v: View,
    mask: View | None,
    rate: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> View:
    scale = 1 / math.sqrt(fixed(q.shape[-1])) if scale is None else float(scale)
    if grouped:
        k, v = (_repeat_heads(x, q) for x in (k, v))
    if mask is None:
        return _fused(call, q, k, v, Pattern(causal), None, scale, rate)
    mask = mask.expand([*call.shape[:-1], k.shape[-2]])
    if causal:
        below = lower_triangle(call.graph, q.shape[-2], k.shape[-2])
        mask = f.select(below, mask, False if mask.element == "i1" else -math.inf)
    if found := recognise(mask):
        return _fused(call, q, k, v, *found, scale, rate)

    # A query that sees no key gives zeros, where a softmax would give NaN.
    bias = f.select(mask, 0.0, -math.inf) if mask.element == "i1" else mask
    sees = f.compare("gt", f.reduce("max", f.detach(bias), [-1]), -math.inf)
    scores = f.add(f.mul(matmul(call, q, k.transpose(-1, -2)), scale), f.select(sees, bias, 0))
    weights = dropout(call, f.along_rows("softmax", scores, [-1]), rate, True)
    return f.select(sees, matmul(call, weights, v), 0)


def _repeat_heads(x: View, q: View) -> View:
    *outer, heads, keys, size = x.shape
    repeated = x.unsqueeze(x.rank - 2).expand(
        [*outer, heads, quotient(q.shape[-3], heads), keys, size]
    )
    return repeated.reshape([*outer, q.shape[-3], keys, size])


def _fused(
    call: Call,
    q: View,
    k: View,
    v: View,
    pattern: Pattern,
    visible: View | None,
    scale: float,
    rate: float,
) -> View:
    def labelled(x: View, *last: str) -> tuple[View, list[Label]]:
        return x, [*range(len(last) - x.rank, 0), *last]

    operands = [labelled(q, "s", "d"), labelled(k, "t", "d"), labelled(v, "t", "e")]
    if visible is not None:
        operands.append(labelled(_as_integers(visible), "t"))
    aligned = Alignment(*operands)
    leading = range(2 - len(call.shape), 0)
    outer = aligned.letters_of(leading)
    keyed = "".join(aligned.indices[1:])

    # Queries that differ only along an axis which the keys lack are a group. The batch is the first
    # axis and those along which the mask varies, and the rest are heads.
    group = "".join(letter for letter in outer[1:] if letter not in keyed)
    masked = "".join(aligned.indices[3:])
    batch = outer[:1] + "".join(letter for letter in outer[1:] if letter in masked)
    heads = "".join(letter for letter in outer if letter not in batch + group)
    b, h, s, t, d, e = (
        letters or aligned.letter(1)
        for letters in (batch, heads, *(aligned.letters[label] for label in "stde"))
    )
    queries = [b, s, h, *([group] if group else [])]
    for i, groups in enumerate(
        [[*queries, d], [b, t, h, d], [b, t, h, e], [b, t]][: len(operands)]
    ):
        aligned.arrange(i, groups)
    return aligned.apply(
        "attention",
        [*queries, e],
        [*leading, "s", "e"],
        whole="".join(aligned.sizes),
        causal=pattern.causal,
        window=pattern.window,
        scale=scale,
        dropout=float(rate) or None,
        site=call.graph.unique(),
    )


def _as_integers(flags: View) -> View:
    """An `attention_mask` that was only turned into booleans serves as it is."""
    node = flags.node
    if node.op == "compare" and node.attributes["predicate"] == "ne":
        source, zero = node.operands
        if source.element == "i32" and zero.number == 0 and node.indices[0] == node.indices[-1]:
            return View(source, flags.dims)
    return f.convert(flags, "i32")
