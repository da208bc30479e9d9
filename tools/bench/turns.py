"""Kerf and PyTorch take turns at training one model, so that a busy machine slows both."""

import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from workloads import INPUTS, LEARNING_RATE, Mode, Step, Workload

# A first step touches its memory, and under torch.compile compiles.
WARM_UP_STEPS = 1
# Later steps of two runs drift apart by rounding alone.
COMPARED_STEPS = 3
# Until then, OpenMP's threads go on spinning after their work.
SETTLING_SECONDS = 0.25

# This process stays without PyTorch, whose memory its children would be charged with.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["peer"])


@dataclass
class Side:
    name: str
    # The median step of each turn.
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def call_peer(function: str, *arguments: object) -> None:
    import peer

    getattr(peer, function)(*arguments)


def write_files(workload: Workload, folder: Path) -> None:
    process = PROCESSES.Process(target=call_peer, args=("write_files", workload, folder))
    process.start()
    process.join()
    if process.exitcode != 0:
        sys.exit(f"PyTorch could not make the {workload.name}")


@contextmanager
def start_peer(folder: Path, mode: Mode) -> Iterator[Callable[[int], tuple[list[Step], int]]]:
    """Gives a function that takes so many more steps, and also returns the peak memory."""
    with tempfile.TemporaryDirectory() as meeting, ExitStack() as stack:
        pipes, processes = [], []
        for rank in range(mode.ranks):
            ours, theirs = PROCESSES.Pipe()
            arguments = ("serve", folder, mode, rank, Path(meeting, "store"), theirs)
            processes.append(PROCESSES.Process(target=call_peer, args=arguments))
            processes[-1].start()
            stack.callback(processes[-1].kill)
            theirs.close()
            pipes.append(ours)

        def train(count: int) -> tuple[list[Step], int]:
            try:
                for pipe in pipes:
                    pipe.send(count)
                steps, peaks = zip(*(pipe.recv() for pipe in pipes), strict=True)
            except (EOFError, ConnectionError):
                sys.exit(f"PyTorch failed under {mode.name}")
            return [
                Step(sum(rank.loss for rank in ranks), ranks[0].seconds)
                for ranks in zip(*steps, strict=True)
            ], max(peaks)

        yield train
        for pipe in pipes:
            pipe.send(0)
        for process in processes:
            process.join()


def compile_kerf(workload: Workload, folder: Path, flags: Sequence[str]) -> dict[str, object]:
    """Writes the folder's executable, and returns its layout."""
    sizes = [f"--batch={workload.batch}", f"--seq={workload.sequence}"]
    command = ["kerf", "compile", str(folder), *sizes, *flags, "--json"]
    answer = subprocess.check_output([*command, "-o", folder / "model.kerf"])
    return dict(json.loads(answer)["layout"])


def run_kerf(folder: Path, steps: int, flags: Sequence[str]) -> tuple[list[Step], int, str]:
    """The steps after a fresh start, the largest process's peak memory, and the notes."""
    command = ["kerf", "run", f"{folder}/model.kerf", f"--weights={folder}", "--json", *flags]
    command += [f"--inputs={folder / INPUTS}", f"--steps={steps}", f"--lr={LEARNING_RATE}"]
    with tempfile.TemporaryFile("w+") as lines, tempfile.TemporaryFile("w+") as notes:
        with subprocess.Popen(command, stdout=lines, stderr=notes) as process:
            _, status, usage = os.wait4(process.pid, 0)
        lines.seek(0)
        notes.seek(0)
        if status != 0:
            sys.exit(f"kerf run failed: {notes.read()}")
        records = [record for record in map(json.loads, lines) if "loss" in record]
        taken = [Step(record["loss"], record["seconds"]) for record in records]
        return taken, usage.ru_maxrss * 1024, notes.read()


def check_losses(ours: list[Step], theirs: list[Step], name: str) -> None:
    for our, their in zip(ours[:COMPARED_STEPS], theirs[:COMPARED_STEPS], strict=True):
        if not math.isclose(our.loss, their.loss, rel_tol=1e-4):
            sys.exit(f"the losses differ: {our.loss} in Kerf, {their.loss} under {name}")


def take_turns(
    folder: Path, flags: Sequence[str], modes: Sequence[Mode], rounds: int, steps: int
) -> tuple[Side, list[Side]]:
    """Times the folder's executable, and PyTorch in each mode."""
    kerf, peers = Side("Kerf"), [Side(mode.name) for mode in modes]
    with ExitStack() as stack:
        trainers = [stack.enter_context(start_peer(folder, mode)) for mode in modes]
        warm_ups = [train(WARM_UP_STEPS)[0] for train in trainers]
        for turn in range(rounds):
            ours, kerf.peak_bytes, _ = run_kerf(folder, WARM_UP_STEPS + steps, flags)
            kerf.seconds.append(median(step.seconds for step in ours[WARM_UP_STEPS:]))
            for peer, train, warm_up in zip(peers, trainers, warm_ups, strict=True):
                theirs, peer.peak_bytes = train(steps)
                peer.seconds.append(median(step.seconds for step in theirs))
                if turn == 0:
                    check_losses(ours, warm_up + theirs, peer.name)
                time.sleep(SETTLING_SECONDS)
    return kerf, peers
