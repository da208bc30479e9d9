"""Convolution and pooling, over one to three dimensions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from kerf.pytorch import arithmetic as f
from kerf.pytorch.alignment import Alignment
from kerf.pytorch.aten.table import Call, lowers
from kerf.pytorch.graph import NotExpressibleError
from kerf.pytorch.indexing import constant
from kerf.pytorch.sizes import fixed, quotient
from kerf.pytorch.view import View

type Sizes = Sequence[int]


def _each(sizes: Sizes, count: int) -> tuple[int, ...]:
    return tuple(map(fixed, sizes)) * (count // len(sizes))


def _slide(aligned: Alignment, call: Call, spatial: range) -> str:
    """Gives the spatial labels their sizes in the result, and returns their letters."""
    for dim in spatial:
        fixed(aligned.sizes[aligned.letters[dim]])
        aligned.sizes[aligned.letters[dim]] = fixed(call.shape[dim])
    return aligned.letters_of(spatial)


def _grouped(x: View, dim: int, groups: int) -> View:
    return x.unflatten(dim, (groups, quotient(x.shape[dim], groups)))


def _finish(call: Call, result: View, bias: View | None, count: int) -> View:
    result = result.reshape(call.shape)
    return result if bias is None else f.add(result, bias.unsqueeze(1, count))


@lowers("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def _convolution(
    call: Call,
    x: View,
    weight: View,
    bias: View | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> View:
    count = weight.rank - 2
    spatial, kernel, dilation = range(-count, 0), weight.shape[2:], _each(dilation, count)
    if isinstance(padding, str):
        reaches = zip(kernel, dilation, strict=True)
        padding = [(size - 1) * step // 2 if padding == "same" else 0 for size, step in reaches]
    taps = [("tap", dim) for dim in spatial]
    image = _grouped(x.unsqueeze(0, weight.rank - x.rank), 1, groups), [*"bgc", *spatial]
    filters = _grouped(weight, 0, groups), [*"goc", *taps]
    labels = [*"bgo", *spatial]
    if set(kernel) == set(stride) == {1} and not any(padding):
        product = f.contract(*image, filters[0].permute([0, 1, 2]), "goc", labels)
        return _finish(call, product, bias, count)

    wide = [tap for tap, size in zip(taps, kernel, strict=True) if size > 1]
    aligned = Alignment(image, filters, solid=[*spatial, *wide])
    for i, own in enumerate([image[1], filters[1]]):
        aligned.arrange(i, "".join(dict.fromkeys(aligned.indices[i] + aligned.letters_of(own))))
    along = _slide(aligned, call, spatial)
    # With the channels last, the GEMM's result needs no transpose.
    letters = aligned.letters_of([*"gb", *spatial, "o"])
    product = aligned.apply(
        "convolution",
        letters,
        labels,
        whole="".join(aligned.sizes),
        along=along,
        taps="".join(aligned.letters[tap] or "_" for tap in taps),
        stride=_each(stride, count),
        padding=_each(padding, count),
        dilation=dilation,
    )
    return _finish(call, product, bias, count)


@lowers("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def _transposed_convolution(
    call: Call,
    x: View,
    weight: View,
    bias: View | None,
    stride: Sizes,
    padding: Sizes,
    _: Sizes,
    groups: int,
    dilation: Sizes,
) -> View:
    count = weight.rank - 2
    spatial = range(-count, 0)
    taps = [("tap", dim) for dim in spatial]
    image = _grouped(x.unsqueeze(0, weight.rank - x.rank), 1, groups), [*"bgc", *spatial]
    labels = [*"bgo", *spatial, *taps]
    terms = f.contract(*image, _grouped(weight, 0, groups), [*"gco", *taps], labels)
    aligned = Alignment((terms, labels), solid=[*spatial, *taps])
    along = _slide(aligned, call, spatial)
    moved = aligned.apply(
        "windows",
        aligned.indices[0],
        labels,
        whole=aligned.indices[0],
        along=along,
        taps=aligned.letters_of(taps),
        spacing=_each(stride, count),
        padding=tuple(-size for size in _each(padding, count)),
        dilation=tuple(-step for step in _each(dilation, count)),
    )
    return _finish(call, f.reduce("sum", moved, spatial), bias, count)


@lowers("convolution")
def _any_convolution(call: Call, *arguments: Any) -> Any:
    *shared, dilation, transposed, extra, groups = arguments
    if transposed:
        return _transposed_convolution(call, *shared, extra, groups, dilation)
    return _convolution(call, *shared, dilation, groups)


def _max_pool(
    count: int,
    call: Call,
    x: View,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    *_: object,
) -> list[View | None]:
    labels, spatial = range(-x.rank, 0), range(-count, 0)
    aligned = Alignment((x, labels), solid=spatial)
    along = _slide(aligned, call, spatial)
    pooled = aligned.apply(
        "max_pool",
        aligned.indices[0],
        labels,
        whole=along,
        along=along,
        size=_each(kernel, count),
        stride=_each(stride or kernel, count),
        padding=_each(padding, count),
        dilation=_each(dilation, count),
    )
    return [pooled, None][: len(call.shapes)]


def _average_pool(
    count: int,
    call: Call,
    x: View,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    _: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> View:
    labels, spatial = range(-x.rank, 0), range(-count, 0)
    kernel, stride, padding = (_each(sizes, count) for sizes in (kernel, stride or kernel, padding))
    aligned = Alignment((x, labels), solid=spatial)
    along = _slide(aligned, call, spatial)
    taps = aligned.letters["taps"] = "".join(map(aligned.letter, kernel))
    windows = aligned.apply(
        "windows",
        aligned.indices[0] + taps,
        [*labels, "taps"],
        whole=along + taps,
        along=along,
        taps=taps,
        stride=stride,
        padding=padding,
    )
    total = f.reduce("sum", windows, [-1]).reshape(call.shape)
    if divisor:
        return f.div(total, divisor)
    counts = torch.ones(())
    for dim in spatial:
        margin = padding[dim] * counts_padding
        starts = torch.arange(call.shape[dim]) * stride[dim] - padding[dim]
        ends = (starts + kernel[dim]).clamp(max=x.shape[dim] + margin)
        counts = counts[..., None] * (ends - starts.clamp(min=-margin))
    return f.div(total, constant(call.graph, counts))


def _adaptive_average_pool(count: int, call: Call, x: View, _: Sizes) -> View:
    for dim in range(x.rank - count, x.rank):
        size, bins = x.shape[dim], call.shape[dim]
        if (width := quotient(size, bins)) is not None:
            mean = f.reduce("mean", x.unflatten(dim, (bins, width)), [dim + 1])
            x = mean.reshape((*x.shape[:dim], bins, *x.shape[dim + 1 :]))
            continue
        edges, at = torch.arange(fixed(bins) + 1)[:, None] * fixed(size), torch.arange(size)
        inside = (at >= edges[:-1] // bins) & (at < -(-edges[1:] // bins))
        shares = constant(call.graph, inside / inside.sum(1, keepdim=True))
        labels = [*range(dim), "old", *range(dim + 1, x.rank)]
        x = f.contract(x, labels, shares, [dim, "old"], range(x.rank))
    return x


def _adaptive_max_pool(count: int, call: Call, x: View, _: Sizes) -> list[View | None]:
    widths = [quotient(x.shape[dim], call.shape[dim]) or 0 for dim in range(-count, 0)]
    if 0 in widths:
        raise NotExpressibleError("only to sizes that divide the input's")
    return _max_pool(count, call, x, widths, widths)


for _count in (1, 2, 3):
    _name = f"pool{_count}d"
    lowers(f"max_{_name} max_{_name}_with_indices")(partial(_max_pool, _count))
    lowers(f"avg_{_name}")(partial(_average_pool, _count))
    lowers(f"adaptive_avg_{_name} _adaptive_avg_{_name}")(partial(_adaptive_average_pool, _count))
    lowers(f"adaptive_max_{_name}")(partial(_adaptive_max_pool, _count))
