"""Holds Kerf's CPU executables to their targets against PyTorch, and prints the table.

    ./dev exec python tools/bench/step.py [ROW...]

Both sides train the same weights on the same batch with AdamW in f32, on two cores at most. They
take turns, and their losses must agree. The whole table takes about eight minutes, and the first
time several more, for torch.compile. The status is 1 if losses differ, and 0 if a target is missed.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from turns import WARM_UP_STEPS, Side, compile_kerf, run_kerf, take_turns, write_files
from workloads import GPT2, LONG_LLAMA, SMALL_LLAMA, TINY_LLAMA, Mode, Workload

ONE_CORE = [Mode("eager"), Mode("compiled", compiles=True)]
TWO_CORES = [
    Mode("eager, two threads", threads=2),
    Mode("compiled, two threads", threads=2, compiles=True),
    Mode("DDP", "ddp", ranks=2),
    Mode("compiled DDP", "ddp", ranks=2, compiles=True),
]
LARGEST = ["llama3.1-405b", "--cluster=h100:16384", "--batch=2048", "--seq=8192"]


def print_row(what: str, ours: str, theirs: str, result: str, target: str, is_met: bool) -> None:
    verdict = "met" if is_met else "MISSED"
    print(f"| {what} | {ours} | {theirs} | {result} | {target} | {verdict} |", flush=True)


def show_seconds(side: Side) -> str:
    seconds = median(side.seconds)
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1e3 * seconds:.2f} ms"


def print_memory(kerf: Side, peers: list[Side]) -> None:
    peers = sorted(peers, key=lambda peer: peer.peak_bytes)
    share, ours = kerf.peak_bytes / peers[0].peak_bytes, f"{kerf.peak_bytes >> 20} MiB"
    theirs = "; ".join(f"{peer.name} {peer.peak_bytes >> 20} MiB" for peer in peers)
    print_row("its peak resident memory", ours, theirs, f"{share:.0%}", "50%", share <= 0.5)


class Bench:
    def __init__(self, root: Path, rounds: int, steps: int) -> None:
        self.root, self.rounds, self.steps = root, rounds, steps

    def folder_of(self, workload: Workload) -> Path:
        folder = self.root / workload.name
        if not folder.exists():
            write_files(workload, folder)
        return folder

    def race(
        self, what: str, workload: Workload, flags: list[str], modes: list[Mode], target: float
    ) -> tuple[Side, list[Side]]:
        """Prints the speed-up over the fastest mode, as the median and range of the rounds'."""
        steps = self.steps * workload.repeats
        kerf, peers = take_turns(self.folder_of(workload), flags, modes, self.rounds, steps)
        peers.sort(key=lambda peer: median(peer.seconds))
        ratios = [their / our for our, their in zip(kerf.seconds, peers[0].seconds, strict=True)]
        print_row(
            what,
            show_seconds(kerf),
            "; ".join(f"{peer.name} {show_seconds(peer)}" for peer in peers),
            f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{target:g}x",
            median(ratios) >= target,
        )
        return kerf, peers

    def one_core(self, workload: Workload, target: float) -> tuple[Side, list[Side]]:
        compile_kerf(workload, self.folder_of(workload), ["--cluster=cpu:1"])
        return self.race(f"one core, {workload.name}", workload, ["--threads=1"], ONE_CORE, target)

    def small_llama(self) -> None:
        kerf, peers = self.one_core(SMALL_LLAMA, 1.2)
        print_memory(kerf, peers)
        # The planner spends any memory that it is given on the smallest gain in time.
        limit = f"--memory={min(peer.peak_bytes for peer in peers) * 45 // 100 >> 20}MiB"
        compile_kerf(SMALL_LLAMA, self.folder_of(SMALL_LLAMA), ["--cluster=cpu:1", limit])
        print_memory(*self.race(f"with `{limit}`", SMALL_LLAMA, ["--threads=1"], ONE_CORE, 1.2))

    def two_cores(self) -> None:
        layout = compile_kerf(SMALL_LLAMA, self.folder_of(SMALL_LLAMA), ["--cluster=cpu:2"])
        axes = ",".join(f"{key}=2" for key in ("dp", "tp", "pp", "cp") if layout[key] == 2)
        what = f"two cores, the planner's `{axes or 'idle=1'},zero={layout['zero']}`"
        self.race(what, SMALL_LLAMA, [], TWO_CORES, 1.2)

    def pinned(self, pins: str, name: str, layout: str) -> None:
        flags = ["--cluster=cpu:2", f"--layout={pins}"]
        compile_kerf(SMALL_LLAMA, self.folder_of(SMALL_LLAMA), flags)
        self.race(f"`{pins}`", SMALL_LLAMA, ["--threads=1"], [Mode(name, layout, ranks=2)], 1.4)

    def profile(self) -> None:
        folder = self.folder_of(SMALL_LLAMA)
        compile_kerf(SMALL_LLAMA, folder, ["--cluster=cpu:1"])
        steps, _, table = run_kerf(folder, WARM_UP_STEPS + self.steps, ["--threads=1", "--profile"])
        total = sum(step.seconds for step in steps[WARM_UP_STEPS:]) / self.steps
        rows = re.findall(r"^ *([\d.]+) .* (?:gemm|attention|attention gradient)$", table, re.M)
        outside = total - sum(map(float, rows)) / 1e3
        share, what = outside / total, "time outside GEMM and attention"
        print_row(what, f"{outside:.2f} s", "", f"{share:.1%}", "under 12%", share < 0.12)

    def compile_times(self) -> None:
        folder = self.folder_of(SMALL_LLAMA)
        small = [str(folder), "--cluster=cpu:1", f"--batch={SMALL_LLAMA.batch}"]
        small.append(f"--seq={SMALL_LLAMA.sequence}")
        for what, flags, limit in (
            ("the small Llama", small, 5),
            ("Llama-3.1-405B for 16,384 GPUs", LARGEST, 20),
        ):
            start = time.perf_counter()
            subprocess.check_output(["kerf", "compile", *flags, "-o", self.root / "timed.kerf"])
            seconds = time.perf_counter() - start
            row = (f"`kerf compile`, {what}", f"{seconds:.1f} s", "", "", f"{limit} s")
            print_row(*row, seconds <= limit)


ROWS: dict[str, Callable[[Bench], object]] = {
    "llama": Bench.small_llama,
    "gpt2": partial(Bench.one_core, workload=GPT2, target=1.2),
    "long": partial(Bench.one_core, workload=LONG_LLAMA, target=1.2),
    "tiny": partial(Bench.one_core, workload=TINY_LLAMA, target=2),
    "two-cores": Bench.two_cores,
    "tp": partial(Bench.pinned, pins="tp=2", name="DTensor", layout="dtensor"),
    "pp": partial(Bench.pinned, pins="pp=2", name="pipelining", layout="pipeline"),
    "zero": partial(Bench.pinned, pins="dp=2,zero=3", name="FSDP2", layout="fsdp2"),
    "profile": Bench.profile,
    "compile": Bench.compile_times,
}


def print_table(rows: Sequence[str], rounds: int, steps: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # A pool of compilers would start up beside the first timed steps.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    print("| | Kerf | PyTorch | result | target | |\n|---|--:|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as root:
        for row in rows:
            ROWS[row](Bench(Path(root), rounds, steps))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes (default 3)")
    parser.add_argument("--steps", type=int, default=2, help="timed steps in a turn (default 2)")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("rounds and steps are at least 1")
    if unknown := [row for row in options.rows if row not in ROWS]:
        parser.error(f"there is no row '{unknown[0]}'; use {', '.join(ROWS)}")
    print_table(options.rows or list(ROWS), options.rounds, options.steps)


if __name__ == "__main__":
    main()
