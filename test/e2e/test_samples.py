"""The files of version 1 in test/samples still work, and a newer version is refused."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import kerf, kerf_json, losses_of, on_cpus, refused, write_json

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
MODEL = f"{SAMPLES}/config.json"
NEWER = ("this Kerf reads version 1", "use a newer Kerf")


@pytest.fixture(autouse=True)
def _inputs(_in_a_folder_of_its_own):
    save_file({"input_ids": np.arange(32).reshape(4, 8) % 11}, "inputs.safetensors")


def test_the_cluster_file():
    flags = f"--batch 4 --seq 8 --layout dp=4 --cluster {SAMPLES}/cluster.json"
    cluster = kerf_json(f"estimate {MODEL} {flags}")["cluster"]
    assert (cluster["devices"], cluster["devices_per_node"]) == (4, 2)
    assert (cluster["device"]["memory"], cluster["device"]["f32_rate"]) == (2**31, 60e9)
    assert cluster["network"]["bandwidth"] == pytest.approx(0.9 * 1.25e9)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored executable is for x86-64")
def test_the_executable_trains_as_its_plan_does_when_compiled_today():
    compiled = kerf_json(f"compile {MODEL} --plan {SAMPLES}/plan.json -o today.kerf")
    stored = json.loads((SAMPLES / "plan.json").read_text())
    assert stored["layout"].items() <= compiled["layout"].items()
    flags = "--inputs inputs.safetensors --steps 3 --lr 0.01"
    losses = losses_of(f"{SAMPLES}/model.kerf {flags}")
    assert losses == pytest.approx(losses_of(f"today.kerf {flags}"), rel=1e-5)
    assert losses[2] < losses[0] == pytest.approx(np.log(11), rel=0.05)


def test_the_checkpoint_resumes_as_a_run_that_never_stopped():
    kerf(f"compile {MODEL} --batch 4 --seq 8 {on_cpus('dp=1')} -o today.kerf")
    run = f"today.kerf --data {SAMPLES}/tokens.npy --steps 5"
    whole = losses_of(
        f"{run} --seed 1 --lr 0.01 --warmup 2 --schedule cosine --decay-steps 8 --clip 1"
    )
    lines = kerf(f"run {run} --resume {SAMPLES}/checkpoint --json").stdout.splitlines()
    assert [json.loads(line)["loss"] for line in lines] == pytest.approx(whole[2:], abs=1e-4)


def test_the_executable_needs_no_extension_of_the_processor():
    manifest = json.loads(load_file(SAMPLES / "model.kerf")["manifest"].tobytes())
    assert not manifest.get("requirements")


def test_the_version_is_looked_at_before_anything_that_may_have_changed():
    changes = {"version": 2, "preset": "z900", "layout": 0, "novelty": 1}
    for name in ("cluster.json", "plan.json"):
        write_json(name, json.loads((SAMPLES / name).read_text()) | changes)
    refused(f"plan {MODEL} --cluster cluster.json --batch 4", "cluster.json", *NEWER)
    refused(f"compile {MODEL} --plan plan.json -o m.kerf", "plan.json", *NEWER)
    sections = {"novelty": np.zeros(1, np.float32)}
    save_file(sections, "model.kerf", {"format": "kerf-executable", "version": "2"})
    refused("run model.kerf", "model.kerf", *NEWER)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:0],
        lambda whole: whole[:100],
        lambda whole: whole[:-1],
        lambda whole: whole + b"\0",
        lambda whole: whole.replace(b'"arena_bytes":', b'"arena_bytez":', 1),
        lambda whole: whole.replace(b"\x7fELF", b"\x7fELG", 1),
    ],
    ids=["empty", "header", "end", "longer", "manifest", "code"],
)
def test_a_damaged_executable_is_named(damage):
    Path("bad.kerf").write_bytes(damage((SAMPLES / "model.kerf").read_bytes()))
    refused("run bad.kerf --inputs inputs.safetensors", "bad.kerf: ")
