"""A rank that dies ends the run."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import kerf, on_cpus


def descendants(pid):
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield int(child)
            yield from descendants(child)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(("layout", "victim"), [("dp=2", 0), ("tp=2,pp=2", 2)])
def test_a_killed_rank_is_named_and_the_rest_stop(layout, victim):
    save_file({"input_ids": np.zeros((4, 8), np.int64)}, "inputs.safetensors")
    kerf(f"compile tiny-llama --batch 4 --seq 8 {on_cpus(layout)} -o model.kerf")
    command = ["kerf", "run", "model.kerf", "--inputs=inputs.safetensors", "--steps=1000000"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert run.stdout.readline().startswith("step 1")
            started = list(descendants(run.pid))
            tag = f"OMPI_COMM_WORLD_RANK={victim}".encode()
            [pid] = [
                p for p in started if tag in Path(f"/proc/{p}/environ").read_bytes().split(b"\0")
            ]
            os.kill(pid, signal.SIGKILL)
            _, errors = run.communicate(timeout=60)
        finally:
            run.terminate()
    assert run.returncode == 1
    assert f"rank {victim} died" in errors
    assert errors.count("error:") == 1
    assert all(has_ended(pid) for pid in started)
