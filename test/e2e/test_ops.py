"""Every op and its derivative against PyTorch, whole and cut."""

import json
import math
from pathlib import Path

import pytest
from safetensors.torch import load_file

from graph_check import check
from graphs import Graph, assert_matches
from harness import kerf, on_cpus, refused, steps_of
from op_cases import BF16_CASES, BF16_TOLERANCE, CASES, TOLERANCE, attention, build, einsums, tokens


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("devices", "layout", "mode"),
    [
        (1, "micro=4", "train"),
        (4, "tp=4,scheme=auto,micro=2", "train"),
        (6, "dp=2,tp=3,micro=1", "forward"),
        (4, "tp=4,scheme=2d", "train"),
    ],
)
def test_op_matches_pytorch(case, devices, layout, mode):
    check(build(case), devices, layout, mode)


@pytest.mark.parametrize("case", BF16_CASES)
@pytest.mark.parametrize(("devices", "layout"), [(2, "tp=2"), (4, "tp=4,scheme=2d")])
def test_op_in_bf16(case, devices, layout):
    check(build(case), devices, layout, dtype="bf16", tolerance=BF16_TOLERANCE)


@pytest.mark.parametrize("case", CASES)
def test_op_in_emulated_cuda(case, emulated_cuda):
    check(build(case), 1, "micro=2")


@pytest.mark.parametrize("case", [einsums, tokens, attention])
def test_op_in_bf16_in_emulated_cuda(case, emulated_cuda):
    check(build(case), 2, "tp=2", dtype="bf16", tolerance=BF16_TOLERANCE)


def test_a_model_that_mixes_rows_is_split_across_replicas_but_not_in_time():
    g = Graph(batch=4)
    x = g.linear(g.input(6), 5)
    centered = g.map("sub", x, g.reduce("mean", "bh->h", x))
    g.finish(g.linear(g.einsum("bc,ch->bh", g.einsum("bh,ch->bc", centered, x), x), 3))
    check(g, 2, "dp=2")
    refused("plan model --cluster cpu:1 --batch 4 --layout micro=2", "mixes rows", "micro=4")


def test_a_term_without_rows_counts_once_however_many_micro_batches():
    g = Graph(batch=256)
    weight = g.parameter(3, 2)
    y = g.einsum("bi,io->bo", g.input(3), weight)
    check(
        g.finish(y, penalty=g.reduce("sum", "io->", g.map("mul", weight, weight))),
        2,
        "dp=2,micro=1",
    )


def test_outputs_of_every_step_are_kept_when_the_batch_is_one():
    g = Graph(batch=4)
    g.finish(g.reshape(g.reshape(g.linear(g.input(3, 5), 6), 12, 6), 4, 18)).save("model")
    kerf("compile model --cluster cpu:1 --batch 1 --mode forward -o model.kerf")
    kerf("run model.kerf --weights model --inputs model/inputs.safetensors --steps 4 --outputs y")
    assert_matches(load_file("y"), {"y": g.output}, TOLERANCE)


@pytest.mark.parametrize(("devices", "layout"), [(3, "cp=3,micro=2"), (8, "dp=2,cp=2,tp=2,sp=on")])
def test_cp_splits_rows_that_are_the_batch_and_the_sequence_flattened(devices, layout):
    g = Graph(batch=4)
    rows = g.reshape(g.linear(g.input(7, 5, sequence=True), 6), 28, 6)
    y = g.linear(g.norm("layer_norm", g.linear(rows, 10)), 3)
    check(g.finish(g.reshape(y, 4, 7, 3)), devices, layout)
    ir = kerf("compile model --plan plan.json --stop-after plan").stdout
    products = [line for line in ir.splitlines() if "graph.einsum" in line]
    assert products
    assert all("cp:" in line for line in products)


@pytest.mark.parametrize(("devices", "layout"), [(2, "tp=2"), (2, "cp=2"), (4, "tp=4,scheme=2d")])
def test_a_parameter_that_mixes_positions_is_split_by_the_scheme(devices, layout):
    g = Graph(batch=4)
    x = g.linear(g.input(6, 5, sequence=True), 8)
    mixed = g.einsum("bsh,st->bth", x, g.parameter(6, 6))
    check(g.finish(g.linear(g.map("add", mixed, x), 3)), devices, layout)
    local = json.loads(Path("plan.json").read_text())["parameters"]["w1"]["local_shape"]
    assert math.prod(local) == (36 if layout == "cp=2" else 36 // devices)


def test_rows_that_attend_to_each_other_are_gathered():
    g = Graph(batch=4)
    q, k, v = (g.reshape(g.linear(g.input(5), 2, 4), 1, 4, 2, 4) for _ in range(3))
    check(g.finish(g.reshape(g.attention(q, k, v, causal=True), 4, 8)), 2, "dp=2")


@pytest.mark.parametrize(
    "layout", ["recompute=none", "recompute=selective", "tp=2,recompute=selective"]
)
def test_a_maximum_in_bf16_finds_its_element_again(layout):
    g = Graph(4)

    def layer(g, x, weight, scale):
        y = g.map("mul", g.map("tanh", g.einsum("bsh,hk->bsk", x, weight)), scale)
        return [g.map("add", x, g.reduce("max", "bsk->bs", y), spec="bsk,bs->bsk")]

    x = g.linear(g.input(6, 8, sequence=True), 32)
    for _ in range(2):
        (x,) = g.call(layer, x, g.parameter(32, 32, scale=0.2), g.parameter(32))
    g.finish(g.linear(x, 3)).save("model")
    # Rounding may change which element is the largest, so gradients cannot be compared.
    kerf(f"compile model --batch 4 --dtype bf16 {on_cpus(layout + ',micro=4')} -o model.kerf")
    (step,) = steps_of("model.kerf --weights model --inputs model/inputs.safetensors")
    norm = math.hypot(*(gradient.norm() for gradient in g.gradients().values()))
    assert step["gradient_norm"] == pytest.approx(norm, rel=BF16_TOLERANCE)
