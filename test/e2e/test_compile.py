"""The phases of `kerf compile`, and executables for GPUs."""

import re
import subprocess

import pytest

from harness import kerf, kerf_json, on_cpus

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
