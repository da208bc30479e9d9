"""Elementwise ops, reductions and products of views, with PyTorch's broadcasting."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

import sympy
import torch

from kerf.pytorch.alignment import Alignment, Label
from kerf.pytorch.evaluation import ELEMENTWISE, evaluate
from kerf.pytorch.graph import Element, Graph, Node, NotExpressibleError, Source
from kerf.pytorch.sizes import NeedsFixedSizeError, Size, is_fixed, plain, product
from kerf.pytorch.view import View

# A view, a Python number, or a size.
type Operand = Any

FLOAT_MAX = float(torch.finfo(torch.float32).max)
INT_MAX = 2**31 - 1
TOO_WIDE = "Kerf's integers have 32 bits"


def number(graph: Graph, value: Operand, element: Element | None = None) -> View:
    """`value` as a view, of its own kind of element unless told otherwise."""
    value = plain(value)
    if isinstance(value, sympy.Basic):
        value = _formula(graph, value)
    if isinstance(value, View):
        return convert(value, element or value.element)
    element = element or _element_of(value)
    if element == "f32":
        value = float(value)
        value = max(-FLOAT_MAX, min(value, FLOAT_MAX)) if math.isfinite(value) else value
    else:
        value = bool(value) if element == "i1" else int(max(-INT_MAX - 1, min(value, INT_MAX)))
    return View.of(graph.add("number", [], [], element, value=value))


def _formula(graph: Graph, size: Any) -> Operand:
    """A number that is computed from the batch or the sequence, and so must follow them."""
    if size.is_Symbol:
        return View.of(graph.add("size", [], [], "i32", symbol=size))
    if size.is_Number:
        return int(size) if size.is_Integer else float(size)
    name = type(size).__name__
    if name not in _FORMULAS:
        raise NeedsFixedSizeError
    result, *others = (number(graph, argument) for argument in size.args)
    if not others:
        return _FORMULAS[name](result)
    for other in others:
        result = _FORMULAS[name](result, other)
    return result


def _element_of(value: Operand) -> Element:
    if isinstance(value, View):
        return value.element
    if isinstance(value, bool):
        return "i1"
    return "i32" if isinstance(value, int) or getattr(value, "is_integer", False) is True else "f32"


def _widest(operands: Iterable[Operand], least: Element) -> Element:
    order: list[Element] = ["i1", "i32", "f32"]
    return max([least, *map(_element_of, operands)], key=order.index)


def _views(operands: Sequence[Operand], element: Element) -> list[View]:
    graph = next(operand.graph for operand in operands if isinstance(operand, View))
    return [number(graph, operand, element) for operand in operands]


def iota(graph: Graph, size: Size) -> View:
    if size == 1:
        return number(graph, 0).reshape([1])
    return View.of(graph.add("iota", [], [size], "i32", ["a"]))


def positions(x: View, dim: int) -> View:
    """0, 1, 2, … along `dim` of `x`, ready to broadcast against it."""
    return iota(x.graph, x.shape[dim]).unsqueeze(1, x.rank - 1 - dim % x.rank)


def elementwise(op: str, views: Sequence[View], element: Element, **attributes: Any) -> View:
    rank = max(view.rank for view in views)
    aligned = Alignment(*((view, range(rank - view.rank, rank)) for view in views))
    letters = aligned.present(aligned.letters_of(range(rank)))
    # Keeping the order of the largest operand saves a transpose. If none is, rows come first.
    letters = "".join(sorted(letters, key=lambda letter: is_fixed(aligned.sizes[letter])))
    letters = next((own for own in aligned.indices if len(own) == len(letters)), letters)
    kept = _unchanged_operand(op, aligned.nodes)
    if kept is not None:
        return aligned.view(aligned.nodes[kept], aligned.indices[kept], range(rank))
    node = aligned.add(op, letters, element, **attributes)
    if op in ELEMENTWISE and all(operand.op == "number" for operand in node.operands):
        node = number(node.graph, evaluate(node, {}).item(), element).node
    return aligned.view(node, letters, range(rank))


def _unchanged_operand(op: str, nodes: Sequence[Node]) -> int | None:
    numbers = [node.number for node in nodes]
    if op == "select" and numbers[0] is not None:
        return 1 if numbers[0] else 2
    identity = {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(op)
    if identity is not None and numbers[1] == identity:
        return 0
    return 1 if op in ("add", "mul") and numbers[0] == identity else None


def convert(x: View, element: Element) -> View:
    if x.element == element:
        return x
    if element == "i1":
        return compare("ne", x, 0)
    return elementwise("copy", [x], element)


def arithmetic(op: str, *operands: Operand, least: Element = "i32") -> View:
    element = _widest(operands, least)
    views = _views(operands, element)
    # A larger integer was clamped, which keeps its order but not its sums and products.
    is_clamped = element == "i32" and any(abs(x.node.number or 0) >= INT_MAX for x in views)
    if is_clamped and op not in ("max", "min"):
        raise NotExpressibleError(TOO_WIDE)
    return elementwise(op, views, element)


function = partial(arithmetic, least="f32")
add = partial(arithmetic, "add")
sub = partial(arithmetic, "sub")
mul = partial(arithmetic, "mul")
neg = partial(arithmetic, "neg")
maximum = partial(arithmetic, "max")
minimum = partial(arithmetic, "min")
div = partial(function, "div")
exp = partial(function, "exp")
log = partial(function, "log")


def compare(predicate: str, a: Operand, b: Operand) -> View:
    return elementwise("compare", _views([a, b], _widest([a, b], "i32")), "i1", predicate=predicate)


def select(condition: View, a: Operand, b: Operand) -> View:
    element = _widest([a, b], "i1")
    choices = [number(condition.graph, choice, element) for choice in (a, b)]
    return elementwise("select", [convert(condition, "i1"), *choices], element)


def absolute(x: View) -> View:
    return function("abs", x) if x.element == "f32" else maximum(x, neg(x))


def floor_divide(a: Operand, b: Operand) -> View:
    if _widest([a, b], "i32") == "f32":
        return function("floor", div(a, b))
    a, b = _views([a, b], "i32")
    # graph.quotient rounds towards zero, and wants a positive divisor.
    a, b = select(compare("lt", b, 0), neg(a), a), absolute(b)
    return arithmetic("quotient", select(compare("lt", a, 0), sub(a, sub(b, 1)), a), b)


def detach(x: View) -> View:
    return elementwise("detach", [x], "f32") if Source.TRAINED_WEIGHT in x.node.source else x


def straight_through(x: View, value: View) -> View:
    """`value`, whose gradient goes to `x`."""
    if Source.TRAINED_WEIGHT not in x.node.source:
        return detach(value)
    return add(detach(value), sub(x, detach(x)))


def reduce(kind: str, x: View, dims: Collection[int]) -> View:
    """The sum, mean or max over `dims`, as floats. Those dimensions stay, with size 1."""
    x = convert(x, "f32")
    aligned = Alignment((x, range(x.rank)))
    reduced = {dim % x.rank for dim in dims} if x.rank else set()
    gone, own = aligned.letters_of(sorted(reduced)), aligned.indices[0]
    aligned.letters.update(dict.fromkeys(reduced, ""))
    kept = "".join(letter for letter in own if letter not in gone)
    node = aligned.nodes[0] if kept == own else aligned.add("reduce", kept, "f32", kind=kind)
    result = aligned.view(node, kept, range(x.rank))
    copies = product(aligned.sizes[letter] for letter in gone if letter not in own)
    return mul(result, copies) if kind == "sum" else result


def contract(
    a: View, a_labels: Sequence[Label], b: View, b_labels: Sequence[Label], labels: Sequence[Label]
) -> View:
    """An einsum of two operands, each of which has every label that is summed over."""
    aligned = Alignment((convert(a, "f32"), a_labels), (convert(b, "f32"), b_labels))
    wanted = aligned.letters_of(labels)
    left, right = aligned.indices
    summed = [letter for letter in aligned.sizes if letter not in wanted]
    if not summed or any(letter not in left or letter not in right for letter in summed):
        return _contract_apart(aligned, labels, summed)
    shared = [letter for letter in left if letter in right]
    order = dict.fromkeys([*shared, *left, *right])
    return aligned.apply("einsum", [letter for letter in order if letter in wanted], labels)


def _contract_apart(aligned: Alignment, labels: Sequence[Label], summed: list[str]) -> View:
    """For an outer product, and for a sum along which an operand is only broadcast."""
    aligned.letters.update({(letter,): letter for letter in summed})
    everything = [*labels, *((letter,) for letter in summed)]
    pairs = zip(aligned.nodes, aligned.indices, strict=True)
    a, b = (aligned.view(node, own, everything) for node, own in pairs)
    terms = mul(a, b)
    return reduce("sum", terms, range(len(labels), terms.rank)).reshape(terms.shape[: len(labels)])


def along_rows(op: str, x: View, dims: Collection[int], **attributes: Any) -> View:
    """An op of the dialect that works on the last dimension, such as a softmax."""
    aligned = Alignment((convert(x, "f32"), range(x.rank)))
    row = aligned.letters_of(sorted(dim % x.rank for dim in dims)) or aligned.letter(1)
    groups = [*(letter for letter in aligned.indices[0] if letter not in row), row]
    aligned.arrange(0, groups)
    return aligned.apply(op, groups, range(x.rank), whole=row, **attributes)


def _power(base: View, exponent: View) -> View:
    return function("pow", base, exponent)


_FORMULAS: dict[str, Any] = {
    "Add": add,
    "Mul": mul,
    "Max": maximum,
    "Min": minimum,
    "FloorDiv": floor_divide,
    "IntTrueDiv": div,
    "FloatTrueDiv": div,
    "Pow": _power,
    "FloatPow": _power,
    "ToFloat": partial(convert, element="f32"),
    "OpaqueUnaryFn_sqrt": partial(function, "sqrt"),
}
