"""Presets, cluster files and `--cluster local`."""

import json
import os
from pathlib import Path

import pytest

from harness import EXAMPLES, example, kerf, kerf_json, refused, write_json

PLAN = f"plan {example('mlp')} --top 1"
HEADER = {"format": "kerf-cluster", "version": 1}
PRESETS, DEVICES = (
    json.loads((EXAMPLES.parent / "passes/planner/cost" / name).read_text())
    for name in ("Presets.json", "Devices.json")
)


def cluster(flags):
    return kerf_json(f"{PLAN} --cluster {flags}")["cluster"]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_survives_being_written_to_a_file(preset):
    described = cluster(f"{preset}:16")
    assert described["devices_per_node"] == (16 if preset == "cpu" else 8)
    assert cluster(write_json("cluster.json", described)) == described


def test_a_plan_serves_as_its_cluster():
    plan = kerf_json(f"{PLAN} --cluster h100:16 --network 2x200Gb/s")
    assert cluster(write_json("plan.json", plan)) == plan["cluster"]


def constants_of(entry, prefix=""):
    for key, value in entry.items():
        if key in ("preset", "aliases", "driver_name", "sources", "name", "architecture"):
            continue
        if isinstance(value, dict):
            yield from constants_of(value, f"{prefix}{key}.")
        else:
            yield prefix + key


@pytest.mark.parametrize("table", [PRESETS, DEVICES], ids=["clusters", "devices"])
def test_every_constant_of_a_preset_has_a_source(table):
    for name, entry in table.items():
        base, sources = entry, set(entry.get("sources", {}))
        while "preset" in base:
            base = table[base["preset"]]
            sources |= set(base.get("sources", {}))
        assert set(constants_of(entry)) <= sources, name


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("40GB", 40e9),
        ("40 GiB", 40 * 2**30),
        ("40\u00a0GB", 40e9),
        ("1.5gib", 3 * 2**29),
        ("4e9", 4e9),
        ("6400MB", 6.4e9),
    ],
)
def test_memory_is_read_as_people_write_it(text, size):
    assert cluster(f"h100:1 --memory '{text}'")["device"]["memory"] == size


def test_memory_only_lowers_the_limit_and_says_so():
    result = kerf(f"{PLAN} --cluster h100:1 --memory 1TB --json")
    assert json.loads(result.stdout)["cluster"] == cluster("h100:1")
    assert "79.1 GiB" in result.stderr


def test_a_network_in_bits_bytes_or_a_file_is_the_same():
    expected = cluster("h100:16 --network 4x200Gb/s")["network"]
    assert (expected["cards"], expected["bandwidth"]) == (4, 0.93 * 25e9)
    assert cluster("H100:16 --network '4 x 25 GB/s'")["network"] == expected
    network = {"cards": 4, "bandwidth": "200 Gbps"}
    write_json("c.json", HEADER | {"preset": "h100", "devices": 16, "network": network})
    assert cluster("c.json")["network"] == expected


def test_a_slower_network_makes_a_slower_step():
    flags = "estimate llama3.2-1b --batch 16 --layout dp=16 --cluster h100:16"
    fast, slow = kerf_json(flags), kerf_json(f"{flags} --network 1x10Gb/s")
    assert slow["time"]["communication_seconds"] > 10 * fast["time"]["communication_seconds"]


def test_pods_and_missing_protocols_survive_being_written_to_a_file():
    pod = {"nodes": 2, "oversubscription": 4, "hop_time": 1e-6}
    changes = {"preset": "h100", "devices": 32, "pod": pod, "network": {"ll128": None}}
    described = cluster(write_json("c.json", HEADER | changes))
    assert described["pod"] == pod
    assert "ll128" not in described["network"]
    assert cluster(write_json("c.json", described)) == described


def test_the_documented_file_and_sums_are_right():
    page = (EXAMPLES.parent / "docs/clusters.md").read_text()
    Path("c.json").write_text(page.split("```json")[1].split("```")[0])
    assert cluster("c.json")["pod"]["nodes"] == 16
    for shown in page.split("```\n$ kerf collective ")[1:]:
        arguments, printed = shown.split("```")[0].split("\n", 1)
        assert kerf(f"collective {arguments}").stdout == printed
    [time] = kerf_json("collective all-gather 64MiB --cluster h100:8")["times"]
    by_hand = 15e-6 + 7 * 1.9e-6 + 7 * 2**23 / (0.92 * 0.81 * 450e9) + 2**23 / 800e9
    assert time["seconds"] == pytest.approx(by_hand)


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("allreduce 1MiB --cluster h100:8", "did you mean 'all-reduce'?"),
        ("send 1MiB", "--cluster"),
        ("send lots --cluster h100:8", "'lots' is not a size"),
        ("send 0 --cluster h100:8", "from 1 byte"),
        ("all-gather 1MiB --cluster h100:1", "need 2 devices"),
        ("all-gather 1MiB --cluster h100:8 --ranks 4 --stride 4", "need 16 devices"),
    ],
)
def test_a_bad_collective_is_refused(arguments, fragment):
    refused(f"collective {arguments}", fragment)


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"version": 2}, "newer Kerf"),
        ({"format": "kerf-timings"}, '"kerf-cluster"'),
        ({"devices": 0}, '"devices" is 0'),
        ({"devices": None}, '"devices" is missing'),
        ({"preset": "h101"}, "'h100'"),
        ({"netwrok": {}}, "did you mean 'network'?"),
        ({"device": {"memroy": "1GB"}}, "did you mean 'memory'?"),
        ({"device": {"memory": 80}}, "80GB"),
        ({"device": {"memory": "-1GB"}}, "80GB"),
        ({"device": {"architecture": "hopper"}}, "sm_80"),
        ({"network": {"bandwidth": "400 gb/s"}}, "(bits)"),
        ({"node_link": {"hop_time": 4}}, "4 us"),
        ({"devices": None, "devcies": 8}, "did you mean 'devices'?"),
        ({"preset": None}, '"device" is missing'),
        ({"device": {"preset": "h101"}}, '"device.preset"'),
        ({"node_link": {"bandwidth": None, "bandwith": "1GB/s"}}, "did you mean 'bandwidth'?"),
        ({"node_link": {"bandwidth": "450 GB"}}, "GB/s"),
        ({"node_link": {"efficiency": 80}}, "to 1"),
        ({"node_link": {"l128": {}}}, "did you mean 'll128'?"),
        ({"node_link": {"nvls": True}}, "needs an object"),
        ({"network": {"ll": {"shar": 0.5}}}, '"network.ll.shar"'),
        ({"network": {"nvls": {}}}, 'unknown key "network.nvls"'),
        ({"network": {"cards": 0}}, '"network.cards" is 0'),
        ({"pod": {"nodes": 4}}, '"pod.oversubscription" is missing'),
        ({"pod": {"nodes": 4, "oversubscription": "2:1"}}, "a number from 1"),
        ({"pod": {"node": 4, "oversubscription": 2}}, "did you mean 'nodes'?"),
    ],
)
def test_a_bad_cluster_file_is_refused(change, fragment):
    write_json("c.json", HEADER | {"preset": "h100", "devices": 8} | change)
    refused(f"{PLAN} --cluster c.json", "c.json", fragment)


@pytest.fixture
def driver_reports(tmp_path, monkeypatch):
    def install(*names):
        rows = [f"{i}, GPU-{i}, {name}, 9.0, 81559" for i, name in enumerate(names)]
        script = Path("nvidia-smi")
        script.write_text("#!/bin/sh\n" + "".join(f"echo '{row}'\n" for row in rows))
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


def test_local_is_the_gpus_at_hand(driver_reports, monkeypatch):
    driver_reports(*["NVIDIA H100 80GB HBM3"] * 4)
    assert (cluster("local")["devices"], cluster("local")["device"]) == (
        4,
        cluster("h100:4")["device"],
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    assert cluster("local")["devices"] == 2


def test_local_without_gpus_is_the_cores(driver_reports):
    driver_reports()
    local = cluster("local")
    assert local["device"]["architecture"] == ""
    assert 1 <= local["devices"] <= len(os.sched_getaffinity(0))


def test_local_does_not_guess_at_an_unknown_gpu(driver_reports):
    driver_reports("NVIDIA Z9")
    refused(f"{PLAN} --cluster local", "NVIDIA Z9", "cluster file")
