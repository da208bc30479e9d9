"""`kerf calibrate`, on this machine and on timings of machines whose constants are known."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import example, kerf, kerf_json, refused, write_json

HEADER = {"format": "kerf-cluster", "version": 1}
CPUS = HEADER | {
    "preset": "cpu",
    "devices": 8,
    "devices_per_node": 4,
    "node_link": {
        "bandwidth": 17e9,
        "start_time": 20e-6,
        "hop_time": 0.5e-6,
        "copy_bandwidth": 9e9,
        "sum_bandwidth": 5e9,
    },
    "network": {"bandwidth": 0.2e9, "start_time": 60e-6, "hop_time": 30e-6},
}
GPUS = HEADER | {
    "preset": "h100",
    "devices": 16,
    "devices_per_node": 8,
    "node_link": {"bandwidth": 200e9},
    "network": {"bandwidth": 10e9},
}
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


def predicted(cluster, kind, ranks, stride, sizes):
    arguments = f"{kind.replace('_', '-')} {' '.join(map(str, sizes))} --cluster {cluster}"
    return kerf_json(f"collective {arguments} --ranks {ranks} --stride {stride}")["times"]


def device_timings(rate=200e9, bandwidth=30e9, launch=3e-6, half=20):
    """A device that follows the documented formulas. bf16 is twice as fast as f32."""
    gemms = [
        {"type": name, "m": m, "n": n, "k": k, "seconds": launch + max(arithmetic, traffic)}
        for name, width in (("f32", 4), ("bf16", 2))
        for m, n, k in [(8, 8, 8), *itertools.product((64, 1024), repeat=3)]
        for arithmetic in [m * n * k * (1 + half * (1 / m + 1 / n + 1 / k)) * width / 2 / rate]
        for traffic in [width * (m * n + m * k + n * k) / bandwidth]
    ]
    attention = [
        {"type": "f32", "heads": 8, "keys": keys, "width": width, "backward": False}
        | {"seconds": launch + 2 * 8 * keys * keys * width * (1 + 100 / keys) / (0.7 * rate)}
        for keys, width in itertools.product((64, 256, 1024), (64, 128))
    ]
    copies = [{"bytes": size, "seconds": launch + 2 * size / bandwidth} for size in (2**20, 2**24)]
    header = {"format": "kerf-timings", "version": 1, "target": "cpu"}
    lists = {"gemms": gemms, "attention": attention, "copies": copies}
    return header | {"ranks": 1, "ranks_per_node": 1} | lists


def cluster_timings(cluster, target):
    write_json("truth.json", cluster)
    ranks, per_node = cluster["devices"], cluster["devices_per_node"]
    groups = [(2, 1), (per_node, 1), (ranks // per_node, per_node), (ranks, 1)]
    sizes = [4**power for power in range(6, 14)]
    collectives = [
        {"kind": kind, "ranks": size, "stride": stride} | time
        for size, stride in groups
        for kind in KINDS
        for time in predicted("truth.json", kind, size, stride, sizes)
    ]
    return device_timings() | {
        "target": target,
        "ranks": ranks,
        "ranks_per_node": per_node,
        "collectives": collectives,
        "overlap": {"gemm": 0.004, "collective": 0.002, "both": 0.0045},
    }


def fitted(timings, flags=""):
    write_json("timings.json", timings)
    printed = kerf_json(f"calibrate --timings timings.json -o cluster.json {flags}")
    assert printed == json.loads(Path("cluster.json").read_text())
    kerf(f"estimate {example('mlp')} --cluster cluster.json --layout dp={printed['devices']}")
    return printed


def test_a_devices_constants_are_recovered_despite_outliers():
    timings = device_timings()
    for disturbed in (3, 14):
        timings["gemms"][disturbed]["seconds"] *= 5
    expected = {
        "f32_rate": 200e9,
        "bf16_rate": 400e9,
        "memory_bandwidth": 30e9,
        "launch_time": 3e-6,
        "gemm_half_rate_size": 20,
        "attention_efficiency": 0.7,
        "attention_half_rate_keys": 100,
    }
    device = fitted(timings)["device"]
    assert {key: device[key] for key in expected} == pytest.approx(expected, rel=0.05)


def test_timings_that_fit_poorly_get_a_note():
    timings = device_timings()
    calibrate = "calibrate --timings t.json -o c.json"
    write_json("t.json", timings)
    assert kerf(calibrate).stderr == ""
    timings["attention"] = [
        entry | {"seconds": factor * entry["seconds"]}
        for entry in timings["attention"]
        for factor in (1, 3, 9)
    ]
    write_json("t.json", timings)
    assert "attention fit poorly" in kerf(calibrate).stderr


def test_the_links_of_several_hosts_are_recovered():
    cluster = fitted(cluster_timings(CPUS, "cpu"))
    assert (cluster["devices"], cluster["devices_per_node"]) == (8, 4)
    assert cluster["node_link"] == pytest.approx(CPUS["node_link"], rel=0.02)
    assert cluster["network"] == pytest.approx(CPUS["network"] | {"cards": 1}, rel=0.02)
    assert cluster["device"]["overlap_slowdown"] == 0.25


def test_gpus_keep_what_cannot_be_timed_and_predict_what_was_not():
    cluster = fitted(cluster_timings(GPUS, "cuda"), "--cluster h100:1")
    assert cluster["device"]["architecture"] == "sm_90"
    assert cluster["device"]["memory"] == round(79.1 * 2**30)
    for kind, ranks, stride in itertools.product(("all_reduce", "broadcast"), (4,), (1, 4)):
        found, truth = (
            [time["seconds"] for time in predicted(name, kind, ranks, stride, [10**7, 10**9])]
            for name in ("cluster.json", "truth.json")
        )
        assert found == pytest.approx(truth, rel=0.05)


def test_a_gpu_needs_no_preset(tmp_path, monkeypatch):
    script = Path("nvidia-smi")
    script.write_text("#!/bin/sh\necho '0, GPU-0, NVIDIA Z9, 12.0, 32768'\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device = fitted(device_timings() | {"target": "cuda"})["device"]
    assert (device["name"], device["architecture"]) == ("NVIDIA Z9", "sm_120")
    assert device["memory"] == 32 * 2**30
    assert device["peak_rate"] == device["bf16_rate"] == pytest.approx(400e9, rel=0.02)


def test_two_ranks_of_this_machine_give_a_cluster_that_runs_a_model():
    flags = "--cluster cpu:1 --ranks 2 --threads 1 --time-limit 0s"
    assert "node_link" in kerf(f"calibrate {flags} -o cluster.json").stdout
    cluster = json.loads(Path("cluster.json").read_text())
    assert cluster["devices"] == 2
    assert set(cluster["sources"]) == {"device", "attention", "node_link"}
    assert kerf_json(f"verify {example('mlp')} --cluster cluster.json --layout tp=2")["equal"]


def test_the_numbers_follow_what_a_rank_measured():
    command = ["kerf-run", "--measure", "cpu", "--seconds", "0", "--threads", "1", "-o", "t.json"]
    subprocess.run(command, check=True, timeout=300)
    timings = json.loads(Path("t.json").read_text())
    # Slow enough that no launch time is below the least that a fit gives.
    devices = []
    for factor in (10, 4):
        for entry in timings["gemms"] + timings["attention"] + timings["copies"]:
            entry["seconds"] *= factor
        devices.append(fitted(timings)["device"])
    slow, slower = devices
    assert slower["f32_rate"] == pytest.approx(slow["f32_rate"] / 4, rel=0.05)


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"format": "kerf-cluster"}, '"kerf-timings"'),
        ({"gemms": []}, "kerf-run --measure"),
        ({"copies": [3]}, "a list of objects"),
        ({"copies": [{"bytes": 8, "seconds": 0}]}, '"copies[0].seconds" is 0'),
        ({"ranks": 3, "ranks_per_node": 2}, "divide 3 ranks"),
        ({"ranks": 2}, '"collectives"'),
        ({"target": "cuda"}, "--cluster h100:1"),
    ],
)
def test_bad_timings_are_refused(change, fragment):
    write_json("t.json", device_timings() | change)
    refused("calibrate --timings t.json --cluster cpu:1 -o c.json", "t.json", fragment)
    assert not Path("c.json").exists()


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("", "--output"),
        ("-o nowhere/c.json", "nowhere"),
        ("-o c.json --ranks 0", "from 1 to 512"),
        ("-o c.json --cluster cpu:1000", "--ranks"),
        ("-o c.json --cluster h100:8 --ranks 500", "needs 500 GPUs"),
        ("-o c.json --time-limit soon", "10s"),
        ("-o c.json --timings t.json --ranks 2", "excludes"),
        ("-o t.json --timings t.json", "overwrite"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_timed(flags, fragment):
    write_json("t.json", {})
    refused(f"calibrate {flags}", fragment)
