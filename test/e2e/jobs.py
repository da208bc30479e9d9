"""Runs that a test disturbs while they go on, and the processes that they are made of."""

import os
import shlex
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from harness import example, kerf, on_cpus

MPIRUN = (
    "mpirun --allow-run-as-root --map-by :OVERSUBSCRIBE --bind-to none --stdin none"
    " --mca mpi_yield_when_idle 1 --mca pml ob1"
)
ON_THIS_HOST = f"{MPIRUN} --mca btl self,sm --host localhost:4"
FOR_EVER = "--steps 1000000000"


def compile_mlp(folder, layout):
    """The arguments that run it."""
    rows = np.random.default_rng(0).standard_normal((16, 256), np.float32)
    save_file({"x": rows, "target": rows}, folder / "inputs.safetensors")
    kerf(f"compile {example('mlp')} {on_cpus(layout)} -o {folder}/model.kerf")
    return f"{folder}/model.kerf --inputs {folder}/inputs.safetensors --threads 1"


def build_preload(name, folder):
    """The library of the C file of that name, for LD_PRELOAD."""
    source, library = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    subprocess.run(["clang", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


def await_condition(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Job:
    """A command in a session of its own. Its processes are known by an inherited variable."""

    def __init__(self, command, variables):
        tag = uuid.uuid4().hex
        self.tag = f"JOB_UNDER_TEST={tag}"
        # UCX, which MPI's library loads, would spin at each start in order to hook mmap.
        variables = os.environ | variables | {"JOB_UNDER_TEST": tag, "UCX_MEM_EVENTS": "no"}
        with Path("stdout").open("w") as output, Path("stderr").open("w") as errors:
            self.process = subprocess.Popen(
                shlex.split(command),
                stdout=output,
                stderr=errors,
                env=variables,
                start_new_session=True,
            )

    def processes(self, *variables):
        wanted = {word.encode() for word in (self.tag, *variables)}
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if wanted <= set(file.read_bytes().split(b"\0")):
                    found.append(int(file.parent.name))
        return found

    def rank(self, number):
        [pid] = self.processes(f"OMPI_COMM_WORLD_RANK={number}")
        return pid

    def signal_all(self, number):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def steps(self):
        return sum(line.startswith("step ") for line in Path("stdout").read_text().splitlines())

    def await_step(self):
        before = self.steps()
        await_condition(lambda: self.steps() > before or self.process.poll() is not None)
        assert self.process.poll() is None, Path("stderr").read_text()

    def end(self, status):
        """Its standard error, once it has ended by itself and has left nothing running."""
        found = self.process.wait(timeout=60)
        errors = Path("stderr").read_text()
        assert found == status, errors
        await_condition(lambda: not self.processes())
        return errors


@contextmanager
def started(command, **variables):
    job = Job(command, variables)
    try:
        yield job
    finally:
        job.signal_all(signal.SIGKILL)
        job.process.wait()
