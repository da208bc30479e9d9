"""Arithmetic, comparisons, logic and activations."""

import math
from functools import partial

from kerf.pytorch import arithmetic as f
from kerf.pytorch.arithmetic import Operand
from kerf.pytorch.aten.table import Call, lower_all, lowers
from kerf.pytorch.graph import NotExpressibleError
from kerf.pytorch.view import View


def _function(name: str, _: Call, x: View) -> View:
    return f.function(name, x)


def _compare(predicate: str, _: Call, a: Operand, b: Operand) -> View:
    return f.compare(predicate, a, b)


for _name in "cos erf exp expm1 floor log log1p rsqrt sigmoid silu sin sqrt tanh".split():  # noqa: SIM905
    lowers(_name)(partial(_function, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _name))


def _scaled(x: Operand, alpha: Operand) -> Operand:
    return f.mul(x, alpha) if isinstance(x, View) else x * alpha


def _not(x: View) -> View:
    return f.select(x, False, True)


def _sign(x: View) -> View:
    return f.sub(f.compare("gt", x, 0), f.compare("lt", x, 0))


def _truncate(x: View) -> View:
    return f.mul(_sign(x), f.function("floor", f.absolute(x))) if x.element == "f32" else x


def _sinh_or_cosh(x: View, sign: int) -> View:
    return f.mul(f.add(f.exp(x), f.mul(f.exp(f.neg(x)), sign)), 0.5)


def _log_sigmoid(x: View) -> View:
    return f.sub(f.minimum(x, 0), f.function("log1p", f.exp(f.neg(f.absolute(x)))))


@lowers("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _divide(_: Call, a: View, b: Operand, rounding: str | None = None) -> View:
    if rounding == "floor":
        return f.floor_divide(a, b)
    if rounding is None:
        return f.div(a, b)
    signs = f.mul(_sign(a), _sign(f.number(a.graph, b)))
    return f.mul(f.floor_divide(f.absolute(a), f.absolute(f.number(a.graph, b))), signs)


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(call: Call, base: Operand, exponent: Operand) -> View:
    if isinstance(exponent, int | float):
        if exponent in (0.5, -0.5):
            return f.function("sqrt" if exponent > 0 else "rsqrt", base)
        if exponent in (-1, -2):
            return f.div(1, power(call, base, -exponent))
        if exponent in (1, 2, 3, 4):
            return base if exponent == 1 else f.mul(power(call, base, exponent - 1), base)
    result = f.function("pow", base, exponent)
    return result if call.element == "f32" else _round(call, result)


@lowers("round")
def _round(_: Call, x: View) -> View:
    below = f.function("floor", x)
    odd = f.sub(below, f.mul(f.function("floor", f.mul(below, 0.5)), 2))
    rest = f.sub(x, below)
    return f.add(below, f.select(f.compare("eq", rest, 0.5), odd, f.compare("gt", rest, 0.5)))


@lowers("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(_: Call, x: View, low: Operand, high: Operand = None) -> View:
    # An element that lies on a bound keeps its whole gradient, which max and min would halve.
    if low is not None:
        x = f.select(f.compare("lt", x, low), low, x)
    return x if high is None else f.select(f.compare("gt", x, high), high, x)


@lowers("hardtanh")
def _hardtanh(_: Call, x: View, low: float, high: float) -> View:
    return f.select(f.compare("le", x, low), low, f.select(f.compare("ge", x, high), high, x))


@lowers("elu")
def _elu(_: Call, x: View, alpha: float, scale: float, input_scale: float) -> View:
    # The branch that is not taken must stay finite, or its zero gradient becomes NaN.
    positive = f.compare("gt", x, 0)
    negative = f.function("expm1", f.mul(f.select(positive, 0, x), input_scale))
    return f.mul(f.select(positive, x, f.mul(negative, alpha)), scale)


@lowers("softplus")
def _softplus(_: Call, x: View, beta: float, threshold: float) -> View:
    scaled = f.mul(x, beta)
    smooth = f.div(_log_sigmoid(f.neg(scaled)), -beta)
    return f.select(f.compare("gt", scaled, threshold), x, smooth)


@lowers("relu")
def _relu(_: Call, x: View) -> View:
    return f.function("relu", x) if x.element == "f32" else f.maximum(x, 0)


def _flags(call: Call, *operands: Operand) -> list[View]:
    if call.element != "i1":
        raise NotExpressibleError("only on booleans")
    return [f.number(call.graph, operand, "i1") for operand in operands]


def _bitwise(name: str) -> str:
    return f"logical_{name} " + " ".join(
        f"{op}.{kind}" for op in (f"bitwise_{name}", f"__{name}__") for kind in ("Tensor", "Scalar")
    )


@lowers(_bitwise("and"))
def _and(call: Call, *operands: Operand) -> View:
    a, b = _flags(call, *operands)
    return f.select(a, b, False)


@lowers(_bitwise("or"))
def _or(call: Call, *operands: Operand) -> View:
    a, b = _flags(call, *operands)
    return f.select(a, True, b)


lower_all(
    {
        "add.Tensor add.Scalar": lambda _, a, b, alpha: f.add(a, _scaled(b, alpha)),
        "sub.Tensor sub.Scalar": lambda _, a, b, alpha: f.sub(a, _scaled(b, alpha)),
        "rsub.Tensor rsub.Scalar": lambda _, a, b, alpha: f.sub(b, _scaled(a, alpha)),
        "mul.Tensor mul.Scalar": lambda _, a, b: f.mul(a, b),
        "floor_divide floor_divide.Scalar": lambda _, a, b: f.floor_divide(a, b),
        "remainder.Tensor remainder.Scalar": lambda _, a, b: f.sub(
            a, f.mul(f.floor_divide(a, b), b)
        ),
        "fmod.Tensor fmod.Scalar": lambda c, a, b: f.sub(a, f.mul(_divide(c, a, b, "trunc"), b)),
        "maximum": lambda _, a, b: f.maximum(a, b),
        "minimum": lambda _, a, b: f.minimum(a, b),
        "clamp_max clamp_max.Tensor": lambda call, x, high: _clamp(call, x, None, high),
        "neg": lambda _, x: f.neg(x),
        "abs": lambda _, x: f.absolute(x),
        "sign sgn": lambda _, x: _sign(x),
        "reciprocal": lambda _, x: f.div(1, x),
        "ceil": lambda _, x: f.neg(f.function("floor", f.neg(x))),
        "trunc": lambda _, x: _truncate(x),
        "exp2": lambda _, x: f.exp(f.mul(x, math.log(2))),
        "log2": lambda _, x: f.div(f.log(x), math.log(2)),
        "log10": lambda _, x: f.div(f.log(x), math.log(10)),
        "tan": lambda _, x: f.div(f.function("sin", x), f.function("cos", x)),
        "sinh": lambda _, x: _sinh_or_cosh(x, -1),
        "cosh": lambda _, x: _sinh_or_cosh(x, 1),
        "erfc": lambda _, x: f.sub(1, f.function("erf", x)),
        "gelu": lambda _, x, form: f.function("gelu_tanh" if form == "tanh" else "gelu", x),
        "leaky_relu": lambda _, x, slope: f.select(f.compare("gt", x, 0), x, f.mul(x, slope)),
        "log_sigmoid": lambda _, x: _log_sigmoid(x),
        "isnan": lambda _, x: _not(f.compare("eq", x, x)),
        "isinf": lambda _, x: f.compare("eq", f.absolute(x), math.inf),
        "logical_not bitwise_not": lambda call, x: _not(*_flags(call, x)),
        _bitwise("xor"): lambda call, a, b: f.compare("ne", *_flags(call, a, b)),
        "where.self where.ScalarSelf where.ScalarOther where.Scalar": (
            lambda _, condition, a, b: f.select(condition, a, b)
        ),
        "masked_fill.Scalar masked_fill.Tensor": (
            lambda _, x, mask, value: f.select(mask, f.number(x.graph, value, x.element), x)
        ),
    }
)
