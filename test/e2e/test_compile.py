"""The phases of `kerf compile`, and executables for GPUs."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from harness import example, kerf, kerf_json, on_cpus

FLAGS = f"--batch 4 --seq 8 {on_cpus('dp=2,tp=2,pp=2')}"


@pytest.mark.parametrize("phase", ["import", "prepare", "plan", "partition", "stage", "lower"])
def test_each_phase_prints_ir_that_parses_again(phase):
    ir = kerf(f"compile tiny-llama {FLAGS} --stop-after {phase}").stdout
    again = subprocess.run(["kerf-opt"], input=ir, capture_output=True, text=True, check=True)
    assert again.stdout.split() == ir.split()


def test_repeated_layers_are_one_function():
    ir = kerf("compile llama3-405b --batch 1 --stop-after import").stdout
    assert re.findall(r"func\.func (?:private )?@(\w+)", ir) == ["layer", "main"]
    assert ir.count("call @layer") == 126


def test_an_imported_model_is_a_model():
    kerf("compile tiny-llama --batch 2 --seq 16 --stop-after import -o model.mlir")
    resized, direct = (kerf_json(f"plan {model} {FLAGS}") for model in (".", "tiny-llama"))
    for key in ("request", "step_seconds", "peak_bytes", "parameters"):
        assert resized[key] == direct[key]


@pytest.mark.parametrize(
    ("flags", "architecture"),
    [
        (
            "llama3-70b --cluster h100:64 --batch 128 --seq 4096 "
            "--layout dp=2,cp=2,tp=4,pp=4,sp=on,zero=3,micro=1",
            "sm_90",
        ),
        ("gpt2 --cluster a100-80gb:8 --batch 16 --padded --layout dp=2,tp=2,pp=2", "sm_80"),
        ("tiny-llama --cluster l40s:4 --batch 4 --dtype f32 --layout tp=4,scheme=2d", "sm_89"),
        (f"{example('classifier')} --cluster b200:2 --mode forward --layout tp=2", "sm_100"),
        ("llama3.2-1b --cluster h100:1 --batch 1 --seq 4096", "sm_90"),
    ],
    ids=["llama3-70b", "gpt2", "tiny-llama", "classifier", "llama3.2-1b"],
)
def test_ptxas_assembles_a_cuda_executable_without_spills(flags, architecture):
    plan = kerf_json(f"compile {flags} -o model.kerf")
    assert plan["executable"]["target"] == "cuda"
    assert (
        plan["executable"]["arena_bytes"] + plan["memory"]["reserved_bytes"] <= plan["peak_bytes"]
    )
    Path("kernels.ptx").write_bytes(load_file("model.kerf")["code"].tobytes())
    assert Path("kernels.ptx").read_text().count(".entry") == plan["executable"]["kernels"]

    ptxas = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
    if not ptxas:
        pytest.skip("ptxas is not installed")
    command = [ptxas, "-v", f"-arch={architecture}", "kernels.ptx", "-o", "kernels.cubin"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    clean = report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert clean == plan["executable"]["kernels"], report
