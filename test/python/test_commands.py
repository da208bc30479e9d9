"""The commands as functions."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import kerf

from harness import EXAMPLES, kerf_json

MLP = EXAMPLES / "mlp.mlir"


def test_importing_it_does_not_import_torch():
    code = "import sys, kerf; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(kerf.__file__).parents[1])


def test_a_plan_is_what_the_command_prints():
    pins = {"tp": 2, "zero": 0, "sp": False}
    plan = kerf.plan(MLP, cluster="cpu:2", batch=8, layout=pins, output="plan.json")
    flags = "--cluster cpu:2 --batch 8 --layout tp=2,zero=0,sp=off"
    assert plan.json == kerf_json(f"plan {MLP} {flags}")
    assert plan.json == json.loads(Path("plan.json").read_text())
    assert plan.parameter_count == 2 * 256 * 1024 + 1024 + 256
    assert plan.parameters["w1"].local_shape == (256, 512)
    # Two moments, and a few bytes for each row of 128 elements.
    assert 2 <= plan.memory.optimizer_bytes / plan.memory.weight_bytes < 2.01
    estimate = kerf.estimate(MLP, cluster="cpu:2", batch=8, layout=plan.layout)
    assert (estimate.step_seconds, estimate.time) == (plan.step_seconds, plan.time)


def test_questions_and_a_range_of_sizes():
    plan = kerf.plan(MLP, cluster="cpu:2", against={"tp": 2}, tokens="1M", report=Path("page.html"))
    assert (plan.json["against"]["layout"]["tp"], plan.json["training"]["tokens"]) == (2, 1e6)
    assert Path("page.html").exists()
    sweep = kerf.sweep(MLP, cluster="cpu:1..2")
    assert (sweep.smallest_that_fits, sweep.sizes[1].layout) == (1, plan.layout)
    assert kerf.sweep(MLP, cluster="cpu:1..2", memory="1MB").smallest_that_fits is None
    with pytest.raises(kerf.InputError, match=r"kerf\.sweep compares"):
        kerf.plan(MLP, cluster="cpu:1..2")


def test_compile_run_and_verify():
    plan = kerf.plan(MLP, cluster="cpu:2", batch=4, layout="dp=2")
    executable = kerf.compile(MLP, "-odd name.kerf", plan=plan)
    assert executable.plan.layout == plan.layout
    assert 0 < executable.arena_bytes <= plan.peak_bytes

    rows = np.ones((4, 256), np.float32)
    save_file({"x": rows, "target": rows}, "inputs")
    seen = []
    steps = kerf.run(executable, inputs="inputs", steps=3, weight_decay=0, on_step=seen.append)
    assert seen == steps
    assert [step.step for step in steps] == [1, 2, 3]
    assert steps[2].loss < steps[0].loss

    verification = kerf.verify(MLP, cluster="cpu:2", layout="tp=2", inputs="inputs")
    assert verification.equal
    assert verification.max_relative_error == verification.relative_errors[verification.worst]


def test_a_calibrated_cluster_serves_a_plan():
    cluster = kerf.calibrate("cluster.json", ranks=1, threads=1, time_limit="0.1s")
    assert cluster.json == json.loads(cluster.path.read_text())
    assert kerf.plan(MLP, cluster=cluster).fits


def test_errors_have_types(monkeypatch):
    with pytest.raises(kerf.InputError, match=r"^'--help' is not a file"):
        kerf.plan("--help", cluster="cpu:1")
    with pytest.raises(kerf.InputError, match="takes a path, not a dict"):
        kerf.plan({}, cluster="cpu:1")
    with pytest.raises(kerf.InputError, match="batch cannot be a list"):
        kerf.plan(MLP, cluster="cpu:1", batch=[4])
    with pytest.raises(kerf.DoesNotFitError) as caught:
        kerf.plan(MLP, cluster="cpu:1", memory="1MiB")
    assert caught.value.plan.peak_bytes > 2**20
    assert not kerf.estimate(MLP, cluster="cpu:1", memory="1MiB", layout="dp=1").fits
    monkeypatch.setenv("PATH", "")
    with pytest.raises(kerf.FailedError, match="not on PATH"):
        kerf.plan(MLP, cluster="cpu:1")
