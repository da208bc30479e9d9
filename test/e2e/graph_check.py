"""Holds a `Graph`, cut by a layout, to what PyTorch computed and to what the plan predicts."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

from graphs import assert_matches
from harness import kerf, preset, run_as_planned, write_json
from op_cases import TOLERANCE

# Beside these links the devices are so slow that the planner splits whatever it can, or so fast
# that it sends as little as it can.
FAST_LINKS, SLOW_LINKS = 1e13, 1e6


def write_cluster(devices, bandwidth):
    slow = {"f32_rate": 1e9, "memory_bandwidth": 1e8, "launch_time": 0}
    link = {"bandwidth": bandwidth, "start_time": 0, "hop_time": 0}
    cluster = {"format": "kerf-cluster", "version": 1, "preset": preset(), "devices": devices}
    return write_json("cluster.json", cluster | {"device": slow, "node_link": link})


def check(
    graph,
    devices,
    layout,
    mode="train",
    dtype="f32",
    tolerance=TOLERANCE,
    links=FAST_LINKS,
    dropout="off",
    run_flags="",
):
    graph.save("model")
    cluster = write_cluster(devices, links)
    kerf(
        f"plan model --cluster {cluster} --batch {graph.batch} --layout {layout} "
        f"--mode {mode} --dtype {dtype} --dropout {dropout} --top 1 -o plan.json"
    )
    kerf("compile model --plan plan.json -o model.kerf")
    files = f"--weights model --inputs model/inputs.safetensors {run_flags}"
    if mode == "train":
        # The second step finds what the first has left in its buffers.
        drops = dropout != "off" and "dropout" in Path("model/model.mlir").read_text()
        steps = 1 if drops or graph.buffers else 2
        losses = run_as_planned(f"{files} --steps {steps} --lr 0 --gradients out.safetensors")
        assert losses == pytest.approx([graph.loss] * steps, rel=tolerance)
    else:
        run_as_planned(f"{files} --outputs out.safetensors")
    expected = graph.gradients() if mode == "train" else {"y": graph.output}
    assert_matches(load_file("out.safetensors"), expected, tolerance)
