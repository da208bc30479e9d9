"""The predicted and the measured timeline, and how a run compares with its plan."""

import json
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import kerf, kerf_json, refused

TINY = "tiny-llama --cluster cpu:4 --batch 8 --seq 16"


def read_tracks(path):
    """Each track's events, with their depths. It checks that they nest, as Perfetto needs."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks, open_ends = defaultdict(list), defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        begin = round(1000 * event["ts"])
        end, ends = begin + round(1000 * event["dur"]), open_ends[event["pid"]]
        while ends and ends[-1] <= begin and ends[-1] < end:
            ends.pop()
        assert begin <= end <= min(ends, default=end), event
        tracks[names[event["pid"]]].append(event | {"depth": len(ends)})
        ends.append(end)
    return tracks


def passes_of(track):
    found = ((re.match(r"(forward|backward|weights)\d+", each["name"]), each) for each in track)
    return [(name[0], event["args"]["micro"]) for name, event in found if name]


@pytest.mark.parametrize(
    "layout",
    [
        "dp=4,zero=3",
        "tp=2,pp=2,recompute=full",
        "dp=2,pp=2,schedule=zero-bubble",
        "dp=2,pp=2,schedule=interleaved,chunks=2",
    ],
)
def test_a_predicted_timeline_adds_up_to_its_plan(layout):
    flags = "llama3.2-1b --cluster h100:4 --batch 8 --seq 512"
    plan = kerf_json(f"estimate {flags} --layout {layout} --trace trace.json")
    tracks = read_tracks("trace.json")
    assert list(tracks) == [f"stage {i}, predicted" for i in range(plan["layout"]["pp"])]
    for stage, (step, *events) in zip(plan["stages"], tracks.values(), strict=True):
        assert step["dur"] == pytest.approx(1e6 * plan["step_seconds"])
        busy = sum(event["dur"] for event in events if event["depth"] == 1)
        seconds = stage["compute_seconds"] + stage["communication_seconds"]
        assert busy == pytest.approx(1e6 * seconds, rel=1e-5)
        forward = [name for name, _ in passes_of(events) if name.startswith("forward")]
        assert len(forward) == plan["micro_batches"] * plan["layout"]["chunks"]
        assert {"attention", "einsum", "rms_norm"} <= {event["name"] for event in events}


def test_a_run_is_traced_like_its_plan_and_ends_with_the_two_side_by_side():
    layout = "--layout dp=2,pp=2,micro=1,schedule=1f1b"
    plan = kerf_json(f"plan {TINY} {layout} -o plan.json --trace predicted.json")
    kerf("compile tiny-llama --plan plan.json -o model.kerf")
    save_file({"input_ids": np.ones((8, 16), np.int64)}, "inputs.safetensors")
    run = "run model.kerf --inputs inputs.safetensors --threads 1"
    refused(f"{run} --trace model.kerf", "model.kerf")
    result = kerf(f"{run} --steps 4 --trace measured.json --json")

    predicted, measured = read_tracks("predicted.json"), read_tracks("measured.json")
    assert list(measured) == ["stage 0, measured", "stage 1, measured"]
    for foreseen, seen in zip(predicted.values(), measured.values(), strict=True):
        assert passes_of(seen) == passes_of(foreseen) != []
        assert any(event["name"].startswith("wait for exchange") for event in seen)
        assert seen[0]["pid"] == foreseen[0]["pid"] + 1

    seconds = [json.loads(line)["seconds"] for line in result.stdout.splitlines()]
    time, memory = (
        [float(number) for number in re.findall(r"\d+\.\d+", line)]
        for line in result.stderr.splitlines()[-2:]
    )
    assert time[:2] == pytest.approx(
        [1e3 * plan["step_seconds"], 1e3 * sorted(seconds[1:])[1]], abs=2e-3
    )
    assert memory[0] == pytest.approx(plan["peak_bytes"] / 2**20, abs=0.05)
    assert memory[1] > memory[2] > 0
