"""Models written as one flat function: their formulas are recognised and their blocks folded."""

import math
import os
import random
import re
import subprocess

import pytest
import torch

from graph_check import check
from graphs import LETTERS, Graph
from harness import kerf_json


def prepared(graph, *passes):
    path = graph.save("model") / "model.mlir"
    flags = [f"--graph-{name}" for name in passes]
    return subprocess.run(
        ["kerf-opt", path, *flags], capture_output=True, text=True, check=True
    ).stdout


def by_row(g, name, x, rows):
    indices = LETTERS[: len(x.shape)]
    return g.map(name, x, rows, spec=f"{indices},{indices[:-1]}->{indices}")


def over_row(g, kind, x):
    indices = LETTERS[: len(x.shape)]
    return g.reduce(kind, f"{indices}->{indices[:-1]}", x)


def rms_norm(g, x):
    variance = over_row(g, "mean", g.map("mul", x, x))
    return by_row(g, "mul", x, g.map("rsqrt", g.map("add", variance, g.constant(0.01))))


def layer_norm(g, x):
    """With the unbiased variance, and the mean taken twice, as `x.mean` and `x.var` do."""
    first, second = (by_row(g, "sub", x, over_row(g, "mean", x)) for _ in range(2))
    total = over_row(g, "sum", g.map("mul", second, second))
    variance = g.map("div", total, g.constant(x.shape[-1] - 1.0))
    return by_row(g, "div", first, g.map("sqrt", g.map("add", variance, g.constant(0.01))))


def gelu_tanh(g, x):
    cube = g.map("mul", g.map("mul", g.map("mul", x, x), x), g.constant(0.044715))
    curve = g.map("tanh", g.map("mul", g.constant(math.sqrt(2 / math.pi)), g.map("add", x, cube)))
    return g.map("mul", g.map("mul", x, g.constant(0.5)), g.map("add", curve, g.constant(1.0)))


def softmax(g, x):
    powers = g.map("exp", by_row(g, "sub", x, over_row(g, "max", x)))
    return by_row(g, "div", powers, over_row(g, "sum", powers))


def cross_entropy(g, x):
    shifted = by_row(g, "sub", x, over_row(g, "max", x))
    logs = by_row(g, "sub", shifted, g.map("log", over_row(g, "sum", g.map("exp", shifted))))
    labels = g.input(*x.shape[1:-1], below=x.shape[-1])
    picked = logs.tensor.gather(-1, labels.tensor[..., None])[..., 0]
    return g.op('take "bsv,bs->bs"', [logs, labels], picked)


def rotate(g, x, cos, sin):
    """x is [batch, heads, positions, size]."""
    size, half = x.shape[-1], x.shape[-1] // 2
    first, second = g.slice(x, 3, 0, half), g.map("neg", g.slice(x, 3, half, half))
    turned = g.map("add", g.slice(second, 3, 0, size), g.slice(first, 3, -half, size))
    return g.map("add", g.map("mul", turned, sin), g.map("mul", x, cos))


def to_heads(g, x, heads):
    split = g.reshape(x, *x.shape[:2], heads, x.shape[2] // heads)
    return g.map("copy", split, spec="bshd->bhsd")


def self_attention(g, x, trains_tables=False):
    """As PyTorch code has it: a fused projection, reshapes, transposes, RoPE and a mask."""
    _, positions, width = x.shape
    fused = g.map("add", g.linear(x, 3 * width), g.parameter(3 * width))
    q, k, v = (to_heads(g, g.slice(fused, 2, i * width, width), 2) for i in range(3))
    tables = [g.parameter(positions, width // 2, frozen=not trains_tables) for _ in range(2)]
    q, k = rotate(g, q, *tables), rotate(g, k, *tables)
    scores = g.map("div", g.einsum("bhsd,bhtd->bhst", q, k), g.constant(4.0))
    at = g.iota(positions)
    is_later = g.op('compare gt "t,s->st"', [at, at], at.tensor > at.tensor[:, None])
    scores = g.map("select", is_later, g.constant(-1e9), scores)
    y = g.einsum("bhst,bhtd->bhsd", softmax(g, scores), v)
    return g.linear(g.reshape(g.map("copy", y, spec="bhsd->bshd"), *x.shape), width)


def padded_grouped_attention(g, x):
    q, k, v = g.linear(x, 2, 3, 4), g.linear(x, 2, 4), g.linear(x, 2, 6)
    mask = g.input(x.shape[1], below=2)
    mask.tensor[:, 0] = 1
    is_padding = g.compare("eq", g.to_float(mask), g.constant(0.0))
    lowest = g.define("constant dense<0xFF800000> : RESULT", torch.tensor(-math.inf).double())
    scores = g.einsum("btkd,bskgd->bkgst", k, q)
    scores = g.map("select", is_padding, lowest, scores, spec="bt,,bkgst->bkgst")
    return g.einsum("btke,bkgst->bskge", v, g.softmax(scores))


def ops_of(text):
    return set(re.findall(r"graph\.(\w+)", text))


@pytest.mark.parametrize(
    ("formula", "found", "gone"),
    [
        (rms_norm, "rms_norm", "rsqrt"),
        (layer_norm, "layer_norm", "sqrt sub"),
        (gelu_tanh, "gelu_tanh", "tanh"),
        (softmax, "softmax", "exp sub"),
        (cross_entropy, "cross_entropy", "take exp log"),
        (self_attention, "attention rope", "softmax slice reshape copy select"),
        (padded_grouped_attention, "attention", "softmax"),
        (lambda g, x: self_attention(g, x, trains_tables=True), "attention", "rope"),
    ],
)
def test_a_formula_becomes_its_op_and_gives_the_same(formula, found, gone):
    g = Graph(batch=2)
    g.finish(formula(g, g.linear(g.input(5, 3), 8)))
    ops = ops_of(prepared(g, "recognize-composites", "absorb-views"))
    assert ops >= set(found.split())
    assert not ops & set(gone.split())
    check(g, 2, "tp=2")


def residual(g, x, activation="tanh"):
    return g.map("add", x, g.linear(g.map(activation, g.linear(x, 2 * x.shape[-1])), x.shape[-1]))


def encoder_and_decoder(g):
    """Each stack's first layer makes a bias that the others share, as in T5."""

    def stack(x, layers, memory=None):
        bias = None
        for _ in range(layers):
            y = g.linear(g.norm("rms_norm", x), 4)
            bias = bias or g.map("mul", g.parameter(4), g.input(4))
            x = g.map("add", x, g.map("mul", y, bias))
            if memory:
                x = g.map("add", x, g.map("mul", g.linear(x, 4), g.linear(memory, 4)))
            x = residual(g, x)
        return g.norm("rms_norm", x)

    return stack(g.input(4), 2, memory=stack(g.input(4), 3))


def every_third_differs(g):
    x = g.input(4)
    for activation in ["tanh", "tanh", "sin"] * 3:
        x = residual(g, x, activation)
    return x


def widening_stages(g):
    """A stage's first block has a projection on its shortcut, as in a ResNet."""
    x = g.input(3)
    for width, blocks in [(4, 3), (6, 2), (8, 4)]:
        x = g.map("add", g.linear(g.map("tanh", g.linear(x, 5)), width), g.linear(x, width))
        for _ in range(blocks - 1):
            x = residual(g, x)
    return x


def blocks_with_equal_halves(g):
    """The halves of a block repeat too, but are no layers, as in ResNet-18."""
    x = g.map("tanh", g.linear(g.input(3), 4))
    for width in (4, 4, 6, 6, 8, 8):
        y = g.linear(g.map("tanh", g.linear(x, width)), width)
        x = g.map("tanh", g.map("add", y, x if x.shape == y.shape else g.linear(x, width)))
    return x


def recurrent(g):
    """One weight for all steps, and two values that go from each to the next."""
    weight, state, total = g.parameter(4, 4), g.input(4), g.input(4)
    for _ in range(4):
        state = g.map("tanh", g.map("add", g.einsum("bi,io->bo", state, weight), total))
        total = g.map("mul", total, state)
    return total


@pytest.mark.parametrize(
    ("model", "layers", "functions"),
    [
        (encoder_and_decoder, 5, 2),
        (every_third_differs, 9, 2),
        (widening_stages, 9, 2),
        (blocks_with_equal_halves, 6, 1),
        (recurrent, 4, 2),
    ],
)
def test_blocks_become_layers(model, layers, functions):
    g = Graph(batch=4)
    g.finish(model(g))
    assert prepared(g, "fold-repeats").count("func private") == functions
    assert kerf_json("plan model --cluster cpu:1")["model"]["layers"] == layers
    check(g, 4, "pp=4,micro=1" if layers < 6 else "tp=2,pp=2,recompute=full")


def random_stack(g, seed):
    """A block of random steps, repeated. Steps read any earlier value, and some are shared."""
    rng, shared = random.Random(seed), {}

    def once(key, make):
        return shared.get(key) or shared.setdefault(key, make())

    def through_heads(x):
        heads = to_heads(g, g.slice(g.linear(x, 8), 2, 4, 4), 2)
        return g.reshape(g.map("copy", softmax(g, heads), spec="bhsd->bshd"), *x.shape)

    def tied(x):
        weight = once("w", lambda: g.map("tanh", g.parameter(4, 4), spec="ij->ji"))
        return g.einsum("bsi,io->bso", x, weight)

    steps = [
        lambda x, y, n: g.map("add", g.linear(x, 4), y),
        lambda x, y, n: g.map("mul", g.map("cos", x), y),
        lambda x, y, n: g.map("mul", x, g.constant(1 / (n + 1))),
        lambda x, y, n: g.map("sub", x, once("mask", lambda: g.map("cos", g.input(3, 4)))),
        lambda x, y, n: g.map("add", x, once("first", lambda: g.linear(y, 4))),
        lambda x, y, n: g.map("mul", x, g.map("cos", g.to_float(g.iota(4)))),
        lambda x, y, n: g.map(["tanh", "sin"][n % 2], x),
        lambda x, y, n: g.map("mul", formula(g, x), g.parameter(4, frozen=n == 1)),
        lambda x, y, n: through_heads(x),
        lambda x, y, n: tied(x),
    ]
    formula = rng.choice([rms_norm, layer_norm, gelu_tanh, softmax])
    block = [(rng.choice(steps), rng.randint(1, 4)) for _ in range(rng.randint(2, 6))]
    values = [g.input(3, 4)] * 4
    for n in range(rng.randint(2, 5)):
        values.append(g.map("tanh", g.linear(values[-1], 4)))
        for step, back in block:
            values.append(step(values[-1], values[-back], n))
    return g.map("add", values[-1], rng.choice(values))


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERF_RANDOM_GRAPHS", "6"))))
def test_a_random_stack_gives_the_same(seed):
    g = Graph(batch=4, seed=seed)
    check(g.finish(random_stack(g, seed)), 2, ["pp=2,micro=2", "tp=2,scheme=auto"][seed % 2])
