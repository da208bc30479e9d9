"""Times the planner and the compiler, as whole processes. It needs no GPU.

./dev exec python tools/bench/plan.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
LARGEST = "llama3.1-405b --cluster h100:16384 --batch 2048 --seq 8192"
COMMANDS = (
    "kerf plan llama3.1-8b --cluster h100:64 --batch 128 --seq 4096",
    "kerf plan 320-layers.json --cluster h100:64 --batch 128 --seq 4096",
    "kerf plan llama3.1-8b --cluster h100:640 --batch 1280 --seq 4096",
    "kerf plan llama3-70b --cluster h100:64 --batch 128 --seq 4096 -o plan.json",
    "kerf compile llama3-70b --plan plan.json -o model.kerf",
    f"kerf plan {LARGEST}",
    f"kerf estimate {LARGEST} --layout dp=128,tp=8,pp=16",
)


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
        deep = LLAMA_8B | {"num_hidden_layers": 320}
        Path(folder, "320-layers.json").write_text(json.dumps(deep))
        for command in COMMANDS:
            seconds, peaks = zip(*(measure(command, folder) for _ in range(REPEATS)), strict=True)
            print(f"{statistics.median(seconds):6.2f} s  {max(peaks) / 2**20:5.0f} MiB  {command}")


if __name__ == "__main__":
    main()
