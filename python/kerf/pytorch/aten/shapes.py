"""Ops that make, view, cut and join tensors."""

from collections.abc import Sequence

from kerf.pytorch import arithmetic as f
from kerf.pytorch.arithmetic import Operand
from kerf.pytorch.aten.table import Call, lower_all, lowers
from kerf.pytorch.graph import NotExpressibleError
from kerf.pytorch.indexing import concatenate, lower_triangle, replace, take, window
from kerf.pytorch.sizes import Size, fixed, surely_at_most
from kerf.pytorch.view import View

# These give their operand's elements in the same order, in the shape and type that PyTorch says.
SAME_ELEMENTS = """
    alias clone contiguous lift_fresh lift_fresh_copy type_as _to_copy
    to.dtype to.dtype_layout to.device to.other
    view view_as _unsafe_view reshape reshape_as flatten.using_ints unflatten.int
    squeeze squeeze.dim squeeze.dims unsqueeze
"""


def _filled(call: Call, value: Operand) -> View:
    return f.number(call.graph, value, call.element).expand(call.shape)


@lowers("arange arange.start arange.start_step")
def _arange(call: Call, *arguments: Operand) -> View:
    # Four options follow the end, the start and the end, or those and the step.
    numbers = arguments[:-4]
    start, step = numbers[0] if len(numbers) > 1 else 0, numbers[2] if len(numbers) > 2 else 1
    return f.add(f.mul(f.iota(call.graph, call.shape[0]), step), start)


def _from_start(index: Size | None, size: Size) -> Size:
    if index is None or surely_at_most(0, index):
        return index or 0
    if not surely_at_most(index, 0):
        fixed(index)
    return 0 if surely_at_most(index + size, 0) else index + size


@lowers("slice.Tensor")
def _slice(call: Call, x: View, dim: int, start: Size | None, _: Size | None, step: int) -> View:
    dim %= x.rank
    start, size = _from_start(start, x.shape[dim]), call.shape[dim]
    if step == 1:
        return window(x, dim, start, size)
    phase = fixed(start) % step
    groups = window(x, dim, start - phase, size * step, 0).unflatten(dim, (size, step))
    return window(groups, dim + 1, phase, 1)


@lowers("slice_scatter")
def _slice_scatter(
    _: Call, x: View, part: View, dim: int, start: Size | None, end: Size | None, step: int
) -> View:
    dim %= x.rank
    start = _from_start(start, x.shape[dim])
    if step == 1:
        return replace(x, dim, start, part)
    size, offset = part.shape[dim], f.sub(f.positions(x, dim), start)
    index = f.floor_divide(offset, step)
    on_step = f.compare("eq", f.mul(index, step), offset)
    inside = f.select(f.compare("ge", index, 0), f.compare("lt", index, size), False)
    return f.select(f.select(on_step, inside, False), take(part, dim, index), x)


@lowers("select_scatter")
def _select_scatter(_: Call, x: View, part: View, dim: int, index: Size) -> View:
    return replace(x, dim, _from_start(index, x.shape[dim]), part.unsqueeze(dim % x.rank))


@lowers("split.Tensor split.sizes split_with_sizes chunk unsafe_split.Tensor unsafe_chunk")
def _split(call: Call, x: View, _: object, dim: int) -> list[View]:
    sizes = [shape[dim] for shape in call.shapes]
    return [window(x, dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@lowers("constant_pad_nd")
def _pad(call: Call, x: View, padding: Sequence[Size], value: float) -> View:
    for i, before in enumerate(padding[::2]):
        x = window(x, -1 - i, -before, call.shape[-1 - i], value)
    return x


@lowers("repeat")
def _repeat(_: Call, x: View, counts: Sequence[Size]) -> View:
    x = x.unsqueeze(0, len(counts) - x.rank)
    spaced = x.reshape([size for own in x.shape for size in (1, own)])
    return spaced.expand([size for pair in zip(counts, x.shape, strict=True) for size in pair])


@lowers("flip")
def _flip(_: Call, x: View, dims: Sequence[int]) -> View:
    for dim in dims:
        x = take(x, dim, f.sub(x.shape[dim] - 1, f.positions(x, dim)))
    return x


@lowers("diagonal")
def _diagonal(call: Call, x: View, offset: int, first: int, second: int) -> View:
    ends = [first % x.rank, second % x.rank]
    x = x.permute([*(dim for dim in range(x.rank) if dim not in ends), *ends])
    x = window(x, -2, max(-offset, 0), call.shape[-1])
    return take(x, -1, f.add(f.positions(x, -2), max(offset, 0)))


@lowers("unfold")
def _unfold(call: Call, x: View, dim: int, size: Size, step: Size) -> View:
    dim %= x.rank
    starts = f.mul(f.iota(call.graph, call.shape[dim]), step).unsqueeze(1)
    at = f.add(starts, f.iota(call.graph, size))
    last = x.permute([*range(dim), *range(dim + 1, x.rank), dim]).unsqueeze(x.rank - 1)
    return take(last, -1, at).permute([*range(dim), x.rank - 1, *range(dim, x.rank - 1), x.rank])


@lowers("cat")
def _cat(_: Call, parts: Sequence[View], dim: int) -> View:
    return concatenate(parts, dim)


@lowers("stack")
def _stack(call: Call, parts: Sequence[View], dim: int) -> View:
    return concatenate([part.unsqueeze(dim % len(call.shape)) for part in parts], dim)


@lowers("tril")
def _tril(call: Call, x: View, diagonal: Size) -> View:
    below = lower_triangle(call.graph, x.shape[-2], x.shape[-1], diagonal)
    return f.select(below, x, f.number(call.graph, 0, x.element))


@lowers("triu")
def _triu(call: Call, x: View, diagonal: Size) -> View:
    below = lower_triangle(call.graph, x.shape[-2], x.shape[-1], diagonal - 1)
    return f.select(below, f.number(call.graph, 0, x.element), x)


@lowers("unbind.int")
def _unbind(_: Call, x: View, dim: int) -> list[View]:
    return [window(x, dim, i, 1) for i in range(fixed(x.shape[dim]))]


@lowers("view.dtype")
def _reinterpret(_: Call, x: View, dtype: object) -> View:
    raise NotExpressibleError("Kerf chooses the types, so their bits cannot be read")


lower_all(
    {
        SAME_ELEMENTS: lambda _, x, *__: x,
        "detach": lambda _, x: f.detach(x),
        "expand expand_as": lambda call, x, *_: x.expand(call.shape),
        "copy": lambda call, _, source, *__: source.reshape(
            source.shape[max(source.rank - len(call.shape), 0) :]
        ).expand(call.shape),
        "permute": lambda _, x, order: x.permute(order),
        "transpose.int": lambda _, x, first, second: x.transpose(first, second) if x.rank else x,
        "t": lambda _, x: x.permute(range(x.rank)[::-1]),
        "select.int": lambda _, x, dim, index: window(x, dim, _from_start(index, x.shape[dim]), 1),
        "zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_permuted"
        " empty_strided new_empty_strided": lambda call, *_: _filled(call, 0),
        "ones ones_like new_ones": lambda call, *_: _filled(call, 1),
        "scalar_tensor": lambda call, value, *_: _filled(call, value),
        "full full_like fill.Scalar fill.Tensor": lambda call, _, value, *__: _filled(call, value),
        "new_full": lambda call, _, size, value, *__: _filled(call, value),
    }
)
