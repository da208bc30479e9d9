"""What only a CUDA run does, in test/emulator. None of this is a run on a GPU."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import EXAMPLES, TINY_LLAMA, example, kerf, losses_of, on_cpus, refused, write_json
from test_faults import descendants, has_ended

pytestmark = pytest.mark.usefixtures("emulated_cuda")

RUN = "model.kerf --inputs inputs.safetensors"


def compile_small_mlp(flags):
    rows = np.random.default_rng(0).standard_normal((2, 6, 4), np.float32)
    save_file({"x": rows[0], "target": rows[1]}, "inputs.safetensors")
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("model.mlir").write_text(re.sub(r"(?<=[x<])(256|1024)(?=x)", "4", text))
    kerf(f"compile model.mlir --batch 4 {flags} -o model.kerf")


def ranges_by_step(arguments):
    """The losses, and for each step the names of the NVTX ranges within it."""
    result = kerf(f"run {arguments} --json")
    steps = re.split(r"^NVTX step \d+\n", result.stderr, flags=re.M)[1:]
    losses = [json.loads(line)["loss"] for line in result.stdout.splitlines()]
    return losses, [re.findall(r"^NVTX +(.*)$", step, re.M) for step in steps]


def test_steps_are_replayed_as_graphs_unless_that_is_switched_off(monkeypatch):
    compile_small_mlp(on_cpus("micro=2"))
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "libcuda.so.1")
    losses, ranges = ranges_by_step(f"{RUN} --steps 4")
    kinds = {name.split()[0] for name in ranges[0]}
    assert kinds >= {"routine", "gemm", "kernel"}
    assert [name for name in ranges[1] if name != "CUDA graph"] == ranges[0]
    assert set(ranges[2]) == set(ranges[3]) == {"CUDA graph"}

    assert ranges_by_step(f"{RUN} --steps 4 --profile") == (losses, [ranges[0]] * 4)
    monkeypatch.setenv("KERF_CUDA_GRAPHS", "0")
    assert ranges_by_step(f"{RUN} --steps 4") == (losses, [ranges[0]] * 4)
    monkeypatch.setenv("KERF_CUDA_GRAPHS", "no")
    refused(f"run {RUN}", "KERF_CUDA_GRAPHS", "0 or 1")


def test_a_gpu_that_is_too_old_is_refused():
    compile_small_mlp("--cluster h100:1")
    refused(f"run {RUN}", "needs sm_90", "is sm_80")


def test_an_arena_that_does_not_fit_is_refused_with_both_sizes(monkeypatch):
    save_file({name: np.zeros((16, 256), np.float32) for name in ("x", "target")}, RUN.split()[2])
    plan = json.loads(
        kerf(f"compile {example('mlp')} --cluster a100:1 -o model.kerf --json").stdout
    )
    monkeypatch.setenv("KERF_EMULATOR_MIB", "5")
    result = kerf(f"run {RUN}", status=1)
    assert result.stdout == ""
    assert f"{-(-plan['executable']['arena_bytes'] // 2**20)} MiB" in result.stderr
    assert "5 MiB free of 5" in result.stderr


def start_torchrun(flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = "-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --no-python"
    return subprocess.Popen(
        [sys.executable, *f"{launcher} --master-port={port} kerf-run {RUN} --json {flags}".split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_under_torchrun_ranks_train_and_a_stopped_one_is_timed_out():
    compile_small_mlp(on_cpus("dp=2"))
    losses = losses_of(f"{RUN} --steps 4")
    with start_torchrun("--steps=1000000 --timeout=4") as run:
        try:
            assert [json.loads(run.stdout.readline())["loss"] for _ in losses] == losses
            ranks = list(descendants(run.pid))
            [victim] = [
                pid
                for pid in ranks
                if b"RANK=1" in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            ]
            os.kill(victim, signal.SIGSTOP)
            message = next((line for line in run.stderr if line.startswith("error: ")), "")
            # torchrun's SIGTERM waits for this; it would send SIGKILL after half a minute.
            os.kill(victim, signal.SIGCONT)
            run.communicate(timeout=60)
        finally:
            run.terminate()
    assert re.match(
        r"error: rank 0: waited for (collective|a \w+ \w+ all ranks).* for 4 s", message
    )
    assert run.returncode == 1
    assert all(has_ended(pid) for pid in ranks)


@pytest.mark.long
def test_the_gpu_benchmark_runs(monkeypatch):
    model = write_json("config.json", TINY_LLAMA | {"num_hidden_layers": 1})
    kerf(f"plan {model} --cluster a100:1 --dtype bf16 --batch 1 --seq 32 -o large.json")
    kerf(f"compile {model} --plan large.json -o large.kerf")
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    script = EXAMPLES.parent / "tools" / "bench" / "gpu_step.py"
    output = subprocess.check_output([sys.executable, script, ".", "--device=cpu"], text=True)
    assert re.search(r"^\| k\d+_\w+ \|.*% \|$", output, re.M)
    assert re.search(r"^\| torch.compile \|", output, re.M)
