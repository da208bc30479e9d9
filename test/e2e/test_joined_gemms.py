"""GEMMs that share an input become one, and the model stays the same under every layout."""

import json
import random

import pytest
from safetensors import safe_open
from safetensors.torch import load_file
from test_random_graphs import TENSOR_AXES, check_around

from graph_check import SLOW_LINKS, check
from graphs import Graph, assert_matches
from harness import kerf

WIDTH, INNER = 32, 48
# Key heads, queries for each, and their size.
HEADS, GROUP, SIZE = 2, 2, 8


def model(has_biases=False, turns_keys=False, seed=0, frozen=()):
    """Three layers of attention and a gated MLP, with weights in both orders."""
    g = Graph(12, seed)

    def layer(g, x, wq, wk, wv, wo, gate, up, down, *biases):
        h = g.norm("rms_norm", x)
        q = g.einsum("bsh,hkgd->bskgd", h, wq)
        k = g.einsum("bsh,kdh->bskd", h, wk)
        v = g.einsum("hkd,bsh->bskd", wv, h)
        if biases:
            q, k, v = (g.map("add", y, bias) for y, bias in zip((q, k, v), biases, strict=True))
        if turns_keys:
            k = g.map("sub", g.slice(k, 3, 4, SIZE), g.slice(k, 3, -4, SIZE))
        x = g.map("add", x, g.einsum("bskgd,kgdh->bsh", g.attention(q, k, v, True), wo))
        h = g.norm("rms_norm", x)
        gated = g.map("silu", g.einsum("bsh,fh->bsf", h, gate))
        inner = g.map("mul", gated, g.einsum("bsh,fh->bsf", h, up))
        return [g.map("add", g.einsum("bsf,hf->bsh", inner, down), x)]

    queries, keys = (HEADS, GROUP, SIZE), (HEADS, SIZE)
    shapes = [(WIDTH, *queries), (*keys, WIDTH), (WIDTH, *keys), (*queries, WIDTH)]
    shapes += [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER), *[queries, keys, keys] * has_biases]
    x = g.linear(g.input(6, 5, sequence=True), WIDTH)
    for _ in range(3):
        weights = [g.parameter(*s, scale=0.2, frozen=i in frozen) for i, s in enumerate(shapes)]
        (x,) = g.call(layer, x, *weights)
    return g.finish(g.linear(g.linear(x, 7), 3))


def commands(routine, kind):
    with safe_open("model.kerf", "np") as executable:
        routines = json.loads(executable.get_tensor("manifest").tobytes())["routines"]
    found = next(one for one in routines if one["name"] == routine)
    return [command[kind] for command in found["commands"] if kind in command]


def test_a_layer_has_four_products_and_copies_nothing():
    check(model(has_biases=True), 1, "micro=12,recompute=none")
    forward = commands("layer", "gemm")
    assert [gemm["n"] for gemm in forward] == [64, WIDTH, 2 * INNER, WIDTH]
    assert ["bias" in gemm for gemm in forward] == [True, False, False, False]
    assert ["addend" in gemm for gemm in forward] == [False, True, False, True]
    assert commands("layer", "attention")[0]["strides"] == {"q": 64, "k": 64, "v": 64}
    # Two norms and the gate.
    assert len(commands("layer", "launch")) == 3

    backward = commands("layer_backward", "gemm")
    assert len(backward) == 8
    assert not any(gemm["accumulate"] for gemm in backward)
    assert commands("layer_backward", "attention_grad")[0]["strides"] == {"q": 64, "k": 64, "v": 64}
    assert not commands("layer", "copy") + commands("layer_backward", "copy")


@pytest.mark.parametrize(
    ("devices", "layout", "options", "products"),
    [
        (2, "tp=2,sp=on,micro=3,recompute=selective", {"has_biases": True}, 4),
        (2, "dp=2,zero=3,micro=2,recompute=full", {"turns_keys": True}, 4),
        (2, "pp=2,micro=3,schedule=zero-bubble,recompute=none", {"turns_keys": True}, 4),
        # Keys and values are copied over half of the axis, and a collective sums their gradients.
        (4, "tp=4,sp=off,micro=6,recompute=none", {}, 6),
        (1, "micro=6,recompute=none", {"frozen": (1, 4, 5)}, 5),
        (4, "tp=4,scheme=2d,micro=12,recompute=none", {}, 14),
    ],
)
def test_what_a_layout_lets_be_joined(devices, layout, options, products):
    check(model(**options), devices, layout + ",idle=0")
    assert len(commands("layer", "gemm")) == products


def two_projections(one, other, splits_one=False):
    """Their biases are short enough for one row of the optimizer."""
    g = Graph(4)
    if splits_one:
        g.mesh(tp=2)

    def layer(g, x, *weights):
        terms = []
        for weight, bias, back in (weights[:3], weights[3:]):
            own = "uv"[: bias.tensor.dim()]
            y = g.map("add", g.einsum(f"bsh,h{own}->bs{own}", x, weight), bias)
            if splits_one:
                y = g.pin(y, "", "", "" if terms else ["tp"])
            terms.append(g.einsum(f"bs{own},{own}h->bsh", g.map("tanh", y), back))
        return [g.map("add", *terms)]

    x = g.input(6, WIDTH, sequence=True)
    x = g.pin(x, "", "", "") if splits_one else x
    for _ in range(2):
        shapes = [shape for own in (one, other) for shape in ((WIDTH, *own), own, (*own, WIDTH))]
        (x,) = g.call(layer, x, *(g.parameter(*shape, scale=0.2) for shape in shapes))
    return g.finish(g.linear(x, 3))


def test_a_copied_bias_counts_once_in_the_norm_beside_a_split_one():
    check(two_projections((24,), (12,), True), 2, "tp=2,sp=off,micro=4", links=SLOW_LINKS)


def test_a_vector_does_not_decay_beside_a_matrix():
    graph = two_projections((2, 4), (12,))
    check(graph, 1, "micro=4")
    kerf("compile model --cluster cpu:1 --batch 4 --optimizer sgd -o model.kerf")
    flags = "--lr 0.1 --weight-decay 0.5 --weight-decay-on matrices --save saved"
    kerf(f"run model.kerf --weights model --inputs model/inputs.safetensors {flags}")
    expected = {
        name: (weight - 0.1 * (weight.grad + 0.5 * weight * (weight.dim() > 1))).detach()
        for name, weight in graph.parameters.items()
    }
    assert_matches(load_file("saved/model.safetensors"), expected, 1e-5)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(40))
def test_under_a_random_layout(seed):
    rng = random.Random(seed)
    graph = model(rng.random() < 0.5, rng.random() < 0.5, seed, rng.sample(range(10), seed % 3))
    check_around(graph, rng, rng.choice(TENSOR_AXES[:9]))
