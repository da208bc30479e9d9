"""Every op and its derivative against PyTorch, whole and cut; then random graphs."""

import json
import os
import random

import pytest
from safetensors import safe_open
from safetensors.torch import load_file

from graphs import Graph, assert_matches
from harness import kerf, kerf_json, losses_of, refused, write_json
from op_cases import BF16_CASES, BF16_TOLERANCE, CASES, TOLERANCE, build, random_graph


def eager_cluster(devices):
    """Devices so slow beside their links that the planner splits whatever it can."""
    slow = {"f32_rate": 1e9, "memory_bandwidth": 1e8, "launch_time": 0}
    link = {"bandwidth": 1e13, "start_time": 0, "hop_time": 0}
    cluster = {"format": "kerf-cluster", "version": 1, "preset": "cpu", "devices": devices}
    return write_json("cluster.json", cluster | {"device": slow, "node_link": link})


def arena_bytes(path):
    with safe_open(path, "pt") as executable:
        manifest = json.loads(executable.get_tensor("manifest").numpy().tobytes())
    return max(stage["arena_bytes"] for stage in manifest["stages"])


def check(graph, devices, layout, mode="train", dtype="f32", tolerance=TOLERANCE):
    graph.save("model")
    plan = kerf_json(
        f"plan model --cluster {eager_cluster(devices)} --batch {graph.batch} --layout {layout} "
        f"--mode {mode} --dtype {dtype} -o plan.json"
    )
    kerf("compile model --plan plan.json -o model.kerf")
    assert arena_bytes("model.kerf") <= plan["peak_bytes"]
    run = "model.kerf --weights model --inputs model/inputs.safetensors"
    if mode == "train":
        losses = losses_of(f"{run} --gradients out.safetensors")
        assert losses == pytest.approx([graph.loss], rel=tolerance)
    else:
        kerf(f"run {run} --outputs out.safetensors")
    expected = graph.gradients() if mode == "train" else {"y": graph.output}
    assert_matches(load_file("out.safetensors"), expected, tolerance)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("devices", "layout", "mode"),
    [
        (1, "micro=4", "train"),
        (4, "tp=4,scheme=auto,micro=2", "train"),
        (6, "dp=2,tp=3,micro=1", "forward"),
    ],
)
def test_op_matches_pytorch(case, devices, layout, mode):
    check(build(case), devices, layout, mode)


@pytest.mark.parametrize("case", BF16_CASES)
def test_op_in_bf16(case):
    check(build(case), 2, "tp=2", dtype="bf16", tolerance=BF16_TOLERANCE)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERF_RANDOM_GRAPHS", "24"))))
def test_random_graph_under_a_random_layout(seed):
    rng = random.Random(-seed)
    dp, tp, pp = rng.choice(
        [(1, 2, 1), (1, 3, 2), (1, 4, 1), (2, 2, 1), (1, 6, 1), (2, 1, 3), (1, 2, 3)]
    )
    micro = rng.choice([1, 2, 3, 6])
    layout = (
        f"dp={dp},tp={tp},pp={pp},micro={micro},scheme={rng.choice(['1d', 'auto', 'auto'])},"
        f"schedule={rng.choice(['1f1b', 'gpipe'])}"
    )
    mode = rng.choice(["train", "train", "train", "forward"])
    check(random_graph(seed, batch=12), dp * tp * pp, layout, mode)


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
