"""Holds a `Graph`, cut by a layout, to what PyTorch computed and to what the plan predicts."""

import pytest
from safetensors.torch import load_file

from graphs import assert_matches
from harness import kerf, run_as_planned, write_json
from op_cases import TOLERANCE


def eager_cluster(devices):
    """Devices so slow beside their links that the planner splits whatever it can."""
    slow = {"f32_rate": 1e9, "memory_bandwidth": 1e8, "launch_time": 0}
    link = {"bandwidth": 1e13, "start_time": 0, "hop_time": 0}
    cluster = {"format": "kerf-cluster", "version": 1, "preset": "cpu", "devices": devices}
    return write_json("cluster.json", cluster | {"device": slow, "node_link": link})


def check(graph, devices, layout, mode="train", dtype="f32", tolerance=TOLERANCE):
    graph.save("model")
    kerf(
        f"plan model --cluster {eager_cluster(devices)} --batch {graph.batch} --layout {layout} "
        f"--mode {mode} --dtype {dtype} -o plan.json"
    )
    kerf("compile model --plan plan.json -o model.kerf")
    files = "--weights model --inputs model/inputs.safetensors"
    if mode == "train":
        losses = run_as_planned(f"{files} --gradients out.safetensors")
        assert losses == pytest.approx([graph.loss], rel=tolerance)
    else:
        run_as_planned(f"{files} --outputs out.safetensors")
    expected = graph.gradients() if mode == "train" else {"y": graph.output}
    assert_matches(load_file("out.safetensors"), expected, tolerance)
