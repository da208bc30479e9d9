"""Times `kerf plan` and `kerf compile` for Llama 3 70B on 64 H100s. It needs no GPU.

./dev exec python tools/bench/compile.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

COMMANDS = (
    "kerf plan llama3-70b --cluster h100:64 --batch 128 --seq 4096 -o plan.json",
    "kerf compile llama3-70b --plan plan.json -o model.kerf",
)
REPEATS = 3


def measure(command: str, folder: str) -> tuple[float, int]:
    """The wall time of the whole process in seconds, and its peak memory in bytes."""
    start = time.perf_counter()
    with subprocess.Popen(command.split(), cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            seconds, peaks = zip(*(measure(command, folder) for _ in range(REPEATS)), strict=True)
            print(f"{statistics.median(seconds):6.2f} s  {max(peaks) / 2**20:5.0f} MiB  {command}")


if __name__ == "__main__":
    main()
