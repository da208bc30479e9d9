"""Calibrates this machine, and compares predicted step times with measured ones.

    ./dev exec python tools/bench/predict.py

Ten models and layouts run on one and on two CPU ranks, with a thread each. None of them has a
part in the calibration. A shared machine's speed drifts, so each round calibrates afresh just
before it measures, and the table shows each case's round with the middle error.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from safetensors.numpy import save_file

MLP = Path(__file__).resolve().parents[2] / "examples/mlp.mlir"
CONFIGS = {
    "llama": {
        "model_type": "llama",
        "num_hidden_layers": 4,
        "hidden_size": 256,
        "intermediate_size": 704,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "vocab_size": 2048,
    },
    "wide llama": {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "hidden_size": 640,
        "intermediate_size": 1728,
        "num_attention_heads": 10,
        "vocab_size": 4096,
    },
    "gpt2": {
        "model_type": "gpt2",
        "n_layer": 4,
        "n_embd": 384,
        "n_head": 6,
        "vocab_size": 4000,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0),
    },
}
# A first step touches its memory and builds its kernels for the first time.
WARM_UP_STEPS = 1


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    sequence: int | None
    ranks: int
    layout: str


CASES = [
    Case("mlp", 2048, None, 1, "micro=512"),
    Case("llama", 8, 128, 1, "micro=4"),
    Case("gpt2", 2, 256, 1, "micro=1,recompute=full"),
    Case("wide llama", 4, 64, 1, "micro=4"),
    Case("mlp", 4096, None, 2, "tp=2,micro=1024"),
    Case("llama", 8, 256, 2, "dp=2,micro=2"),
    Case("llama", 2, 1024, 2, "cp=2,micro=1"),
    Case("gpt2", 8, 128, 2, "pp=2,micro=2"),
    Case("gpt2", 8, 128, 2, "dp=2,micro=2,zero=3"),
    Case("wide llama", 4, 128, 2, "tp=2,sp=on,micro=2"),
]


def kerf(*arguments: object) -> str:
    result = subprocess.run(
        ["kerf", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def flags_of(case: Case, cluster: Path, folder: Path) -> list[object]:
    flags = [f"--cluster={cluster}", f"--batch={case.batch}", f"--layout={case.layout}"]
    return [MLP, *flags] if case.sequence is None else [folder, f"--seq={case.sequence}", *flags]


def write_files(case: Case, folder: Path) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    if case.sequence is None:
        rows = random.standard_normal((2, case.batch, 256), np.float32)
        inputs = {"x": rows[0], "target": rows[1]}
    else:
        (folder / "config.json").write_text(json.dumps(CONFIGS[case.model]))
        inputs = {"input_ids": random.integers(2000, size=(case.batch, case.sequence))}
    save_file(inputs, folder / "inputs.safetensors")


def predict(case: Case, cluster: Path, folder: Path) -> float:
    """Also compiles the plan, unless the folder has an executable of that layout."""
    path = folder / "plan.json"
    before = json.loads(path.read_text())["layout"] if path.exists() else None
    flags = flags_of(case, cluster, folder)
    plan = json.loads(kerf("estimate", *flags, "-o", path, "--json"))
    if plan["layout"] != before:
        kerf("compile", flags[0], "--plan", path, "-o", folder / "model.kerf")
    return float(plan["step_seconds"])


def measure(folder: Path, steps: int) -> float:
    files = [folder / "model.kerf", "--inputs", folder / "inputs.safetensors"]
    lines = kerf("run", *files, f"--steps={WARM_UP_STEPS + steps}", "--threads=1", "--json")
    timed = lines.splitlines()[WARM_UP_STEPS:]
    return median(float(json.loads(line)["seconds"]) for line in timed)


def compare(root: Path, rounds: int, steps: int) -> None:
    folders = {case: root / str(index) for index, case in enumerate(CASES)}
    for case, folder in folders.items():
        write_files(case, folder)
    times: dict[Case, list[tuple[float, float]]] = {case: [] for case in CASES}
    for _, ranks in product(range(rounds), (1, 2)):
        cluster = root / f"cpu{ranks}.json"
        flags = ["--cluster=cpu:1", f"--ranks={ranks}", "--threads=1"]
        print(kerf("calibrate", *flags, "-o", cluster), flush=True)
        for case, folder in folders.items():
            if case.ranks == ranks:
                times[case].append((predict(case, cluster, folder), measure(folder, steps)))

    print(f"{'model':<12}{'batch':<10}{'layout':<24}{'predicted':>10}{'measured':>10}{'error':>8}")
    errors = []
    for case, pairs in times.items():
        predicted, measured = sorted(pairs, key=lambda pair: pair[0] / pair[1])[(rounds - 1) // 2]
        errors.append(predicted / measured - 1)
        batch = f"{case.batch} x {case.sequence}" if case.sequence else case.batch
        print(
            f"{case.model:<12}{batch:<10}{case.layout:<24}"
            f"{1e3 * predicted:>7.0f} ms{1e3 * measured:>7.0f} ms{errors[-1]:>+8.1%}"
        )
    print(f"The median error is {median(map(abs, errors)):.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="of calibrating and running (default 3)"
    )
    parser.add_argument("--steps", type=int, default=5, help="timed steps in a run (default 5)")
    parser.add_argument("--keep", type=Path, help="a new folder for clusters, plans and programs")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("rounds and steps are at least 1")
    with tempfile.TemporaryDirectory() as name:
        if options.keep:
            options.keep.mkdir()
        compare(options.keep or Path(name), options.rounds, options.steps)


if __name__ == "__main__":
    main()
