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
from safetensors.numpy import load_file, save_file

from harness import EXAMPLES, TINY_LLAMA, example, kerf, on_cpus, refused, write_json
from jobs import FOR_EVER, await_condition, started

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def under_torchrun(flags):
    launcher = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free_port()} --no-python"
    return started(f"{sys.executable} -m torch.distributed.run {launcher} kerf-run {RUN} {flags}")


def without_a_launcher(flags):
    """Nothing ends rank 0 for it, and the job's status is rank 0's."""
    rank = f"kerf-run {RUN} {flags}"
    return started(
        f"sh -c 'RANK=1 {rank} & RANK=0 exec {rank}'",
        WORLD_SIZE="2",
        NCCL_COMM_ID=f"127.0.0.1:{free_port()}",
    )


def await_replay(job):
    await_condition(lambda: job.steps() > 3 or job.process.poll() is not None)
    job.await_step()


def errors_in(text):
    return re.findall(r"^error: (.*)$", text, re.M)


def test_torchrun_passes_on_a_signal_to_save_and_the_run_resumes_with_the_same_bits():
    compile_small_mlp(on_cpus("dp=2"))
    with under_torchrun(f"{FOR_EVER} --save stopped") as job:
        await_replay(job)
        job.process.terminate()
        # The status is torchrun's own, for having been interrupted.
        errors = job.end(1)
    assert not errors_in(errors)
    steps = int(re.search(r"stopped by a signal after step (\d+)", errors)[1]) + 3
    kerf(f"run {RUN} --steps {steps} --resume stopped --save resumed")
    kerf(f"run {RUN} --steps {steps} --save unbroken")
    np.testing.assert_equal(*(load_file(f"{x}/model.safetensors") for x in ("resumed", "unbroken")))


def test_under_torchrun_a_stopped_rank_is_timed_out():
    compile_small_mlp(on_cpus("dp=2"))
    with under_torchrun(f"{FOR_EVER} --timeout 4") as job:
        await_replay(job)
        [victim] = job.processes("RANK=1")
        os.kill(victim, signal.SIGSTOP)
        [error] = await_condition(lambda: errors_in(Path("stderr").read_text()))
        # torchrun would do this after half a minute, as a stopped process ignores its SIGTERM.
        os.kill(victim, signal.SIGKILL)
        job.end(1)
    assert re.match(r"rank 0: waited for (collective .*|a .* all ranks) for 4 s", error)


def test_a_killed_rank_is_an_asynchronous_error_in_the_others():
    compile_small_mlp(on_cpus("dp=2"))
    with without_a_launcher(FOR_EVER) as job:
        await_replay(job)
        [victim] = job.processes("RANK=1")
        os.kill(victim, signal.SIGKILL)
        [error] = errors_in(job.end(1))
    assert re.match(r"rank 0: lost contact with another rank while waiting for \w", error)


def test_a_rank_that_never_comes_is_timed_out():
    compile_small_mlp(on_cpus("dp=2"))
    address = f"127.0.0.1:{free_port()}"
    with started(
        f"kerf-run {RUN} --timeout 1", RANK="0", WORLD_SIZE="2", NCCL_COMM_ID=address
    ) as job:
        [error] = errors_in(job.end(1))
    assert f"cannot meet the other ranks at {address}: no answer in 1 s (--timeout)" in error


def test_a_deterministic_run_has_the_same_gradients(monkeypatch):
    """The emulator adds in one order anyway, but cudnn-frontend builds another graph."""
    model = write_json("config.json", TINY_LLAMA | {"num_hidden_layers": 1})
    kerf(f"compile {model} --cluster a100:1 --dtype bf16 --batch 1 --seq 16 -o model.kerf")
    save_file({"input_ids": np.arange(16)[None]}, "inputs.safetensors")
    for switch in "01":
        monkeypatch.setenv("KERF_CUDA_DETERMINISTIC", switch)
        assert "tensor cores" not in kerf(f"run {RUN} --gradients {switch}.safetensors").stderr
    np.testing.assert_equal(load_file("0.safetensors"), load_file("1.safetensors"))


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


@pytest.mark.long
def test_the_gpu_checks_pass(monkeypatch):
    checks = EXAMPLES.parent / "test" / "gpu"
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("KERF_EXECUTABLES", "executables")
    subprocess.run([sys.executable, checks / "cases.py", "executables"], check=True)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", checks], check=True)
