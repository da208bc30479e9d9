"""`--cpu`, and executables on a processor that they were not compiled for."""

import json
import platform
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import example, kerf, kerf_json, losses_of, refused

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")

MLP = f"{example('mlp')} --batch 4"
FLAGS = re.findall(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.M)[:1]
HOST = {flag for line in FLAGS for flag in line.split()}
# No processor has both of these.
FOREIGN, LACKING = ("bdver4", "xop") if "xop" not in HOST else ("znver4", "avx512f")


@pytest.fixture(autouse=True)
def inputs():
    x, target = np.random.default_rng(0).standard_normal((2, 4, 256), np.float32)
    save_file({"x": x, "target": target}, "in.safetensors")


def compile_for(cpu, ranks=1):
    """Gives what the executable requires."""
    kerf(f"compile {MLP} --cluster cpu:{ranks} --layout dp={ranks} --cpu {cpu} -o model.kerf")
    return set(json.loads(load_file("model.kerf")["manifest"].tobytes()).get("requirements", []))


def test_a_name_sets_the_instructions():
    assert compile_for("x86-64") == set()
    assert compile_for("haswell") == {"sse4.2", "avx", "avx2", "fma"}
    assert compile_for("sapphirerapids") > {"avx2", "avx512f", "avx512bf16"}


def test_older_processors_compute_the_same():
    losses = {}
    for cpu in ["native", "x86-64", *(["x86-64-v3"] if {"avx2", "fma"} <= HOST else [])]:
        compile_for(cpu)
        losses[cpu] = losses_of("model.kerf --inputs in.safetensors --steps 3")
        assert losses[cpu] == pytest.approx(losses["native"], rel=1e-5)
    assert kerf_json(f"verify {MLP} --cluster cpu:1 --cpu x86-64")["equal"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_processor_that_lacks_instructions_is_refused(ranks):
    assert LACKING in compile_for(FOREIGN, ranks)
    refused("run model.kerf --inputs in.safetensors", LACKING, "--cpu")


def test_verify_refuses_such_a_processor():
    refused(f"verify {MLP} --cluster cpu:1 --cpu {FOREIGN}", LACKING)


@pytest.mark.parametrize("command", ["compile -o model.kerf", "verify"])
def test_bad_names_are_refused(command):
    refused(f"{command} {MLP} --cluster cpu:1 --cpu haswel", "did you mean 'haswell'")
    refused(f"{command} {MLP} --cluster cpu:1 --cpu i686", "unknown processor 'i686'")
    refused(f"{command} {MLP} --cluster h100:1 --cpu haswell", "--cpu", "GPUs")
    assert not Path("model.kerf").exists()
