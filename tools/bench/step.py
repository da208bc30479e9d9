"""Times a training step of a small Llama in Kerf and in PyTorch eager, on one CPU device.

    ./dev exec python tools/bench/step.py [--threads 1]

The two take turns, so that a busy machine slows both. Both start each round from the same
weights and train on the same batch with AdamW in f32, and their losses must agree.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

LLAMA = {
    "num_hidden_layers": 4,
    "hidden_size": 512,
    "intermediate_size": 1376,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 8192,
}
BATCH, SEQUENCE = 8, 256
LEARNING_RATE = 1e-4
# A first step touches its memory and builds its kernels for the first time.
WARM_UP_STEPS = 1


@dataclass
class Step:
    loss: float
    seconds: float


def kerf(*arguments: object) -> str:
    return subprocess.check_output(["kerf", *map(str, arguments)], text=True)


def run_kerf(folder: Path, steps: int, threads: int) -> list[Step]:
    files = ["--weights", folder, "--inputs", folder / "batch.safetensors"]
    flags = [f"--steps={steps}", f"--threads={threads}", f"--lr={LEARNING_RATE}", "--json"]
    lines = kerf("run", folder / "model.kerf", *files, *flags).splitlines()
    return [Step(step["loss"], step["seconds"]) for step in map(json.loads, lines)]


def run_pytorch(folder: Path, tokens: torch.Tensor, steps: int) -> list[Step]:
    model = transformers.LlamaForCausalLM.from_pretrained(folder).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    results = []
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        results.append(Step(loss.item(), time.perf_counter() - start))
    return results


def median_seconds(steps: list[Step]) -> float:
    return statistics.median(step.seconds for step in steps[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=1, help="for each side (default 1)")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each takes (default 3)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps in a turn (default 3)")
    options = parser.parse_args()
    if min(options.threads, options.rounds, options.steps) < 1:
        parser.error("threads, rounds and steps are at least 1")

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    tokens = torch.randint(LLAMA["vocab_size"], (BATCH, SEQUENCE))
    steps = WARM_UP_STEPS + options.steps
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA)).save_pretrained(folder)
        save_file({"input_ids": tokens}, folder / "batch.safetensors")
        flags = ["--cluster=cpu:1", f"--batch={BATCH}", f"--seq={SEQUENCE}"]
        kerf("compile", folder, *flags, "-o", folder / "model.kerf")

        print("   Kerf  PyTorch  ratio  last loss")
        for _ in range(options.rounds):
            ours = run_kerf(folder, steps, options.threads)
            theirs = run_pytorch(folder, tokens, steps)
            for our, their in zip(ours, theirs, strict=True):
                if not math.isclose(our.loss, their.loss, rel_tol=1e-4):
                    sys.exit(f"the losses differ: {our.loss} in Kerf, {their.loss} in PyTorch")
            ratios.append(median_seconds(ours) / median_seconds(theirs))
            print(
                f"{median_seconds(ours):5.2f} s  {median_seconds(theirs):5.2f} s"
                f"  {ratios[-1]:5.2f}  {ours[-1].loss:9.5f}",
                flush=True,
            )
    print(f"Kerf takes {statistics.median(ratios):.2f} of PyTorch eager's time; the losses agree.")


if __name__ == "__main__":
    main()
