"""Calibrates this machine, and compares predicted step times with measured ones.

    ./dev exec python tools/bench/predict.py

Ten models and layouts run on one and on two CPU ranks, with a thread each. None of them has a
part in the calibration. The cases take turns, and a case's time is the least of its turns'
medians, so that a disturbance has to last throughout to count.
"""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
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
    return subprocess.check_output(["kerf", *map(str, arguments)], text=True)


def prepare(case: Case, cluster: Path, folder: Path) -> float:
    """Leaves an executable and its inputs in the folder, and returns the predicted seconds."""
    folder.mkdir()
    random = np.random.default_rng(0)
    flags = [f"--cluster={cluster}", f"--batch={case.batch}", f"--layout={case.layout}"]
    if case.sequence is None:
        model = MLP
        rows = random.standard_normal((2, case.batch, 256), np.float32)
        inputs = {"x": rows[0], "target": rows[1]}
    else:
        model = folder / "config.json"
        model.write_text(json.dumps(CONFIGS[case.model]))
        flags.append(f"--seq={case.sequence}")
        inputs = {"input_ids": random.integers(2000, size=(case.batch, case.sequence))}
    save_file(inputs, folder / "inputs.safetensors")
    plan = json.loads(kerf("estimate", model, *flags, "-o", folder / "plan.json", "--json"))
    kerf("compile", model, "--plan", folder / "plan.json", "-o", folder / "model.kerf")
    return plan["step_seconds"]


def measure(folder: Path, steps: int) -> float:
    files = [folder / "model.kerf", "--inputs", folder / "inputs.safetensors"]
    lines = kerf("run", *files, f"--steps={WARM_UP_STEPS + steps}", "--threads=1", "--json")
    return median(json.loads(line)["seconds"] for line in lines.splitlines()[WARM_UP_STEPS:])


def compare(root: Path, rounds: int, steps: int) -> None:
    clusters = {ranks: root / f"cpu{ranks}.json" for ranks in (1, 2)}
    for ranks, cluster in clusters.items():
        flags = ["--cluster=cpu:1", f"--ranks={ranks}", "--threads=1"]
        print(kerf("calibrate", *flags, "-o", cluster), flush=True)
    folders = [root / str(index) for index in range(len(CASES))]
    predicted = [
        prepare(case, clusters[case.ranks], folder)
        for case, folder in zip(CASES, folders, strict=True)
    ]
    turns = [[measure(folder, steps) for folder in folders] for _ in range(rounds)]

    print(f"{'model':<12}{'batch':<10}{'layout':<24}{'predicted':>10}{'measured':>10}{'error':>8}")
    errors = []
    for case, prediction, *times in zip(CASES, predicted, *turns, strict=True):
        errors.append(prediction / min(times) - 1)
        batch = f"{case.batch} x {case.sequence}" if case.sequence else case.batch
        print(
            f"{case.model:<12}{batch:<10}{case.layout:<24}"
            f"{1e3 * prediction:>7.0f} ms{1e3 * min(times):>7.0f} ms{errors[-1]:>+8.1%}"
        )
    print(f"The median error is {median(map(abs, errors)):.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=2, help="turns that each takes (default 2)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn (default 3)")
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
