"""Times Llama-3.2-1B on one GPU: Kerf, its prediction, and PyTorch eager under autocast.

    python tools/bench/gpu_step.py FOLDER

FOLDER has large.kerf and its plan, large.json, from `tools/gpu/check.sh pack`. Both sides
train the same random weights with f32 master weights and AdamW, and their losses must agree.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file

STEPS, WARM_UP_STEPS, SEQUENCE = 8, 3, 4096
# Low enough that the one batch is not learnt by heart, leaving no loss to compare.
LEARNING_RATE = 2e-5


def train_in_pytorch(model: torch.nn.Module, tokens: torch.Tensor) -> list[dict[str, float]]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    steps = []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        steps.append({"loss": loss.item(), "seconds": time.perf_counter() - start})
    return steps


def milliseconds(steps: list[dict[str, float]]) -> float:
    return 1e3 * statistics.median(step["seconds"] for step in steps[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--profile", action="store_true", help="show where Kerf's time goes")
    options = parser.parse_args()
    executable = options.folder / "large.kerf"
    with safe_open(executable, "pt") as sections:
        config = json.loads(sections.get_tensor("files/config.json").numpy().tobytes())
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
        tokens = torch.randint(config["vocab_size"], (1, SEQUENCE))

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        save_file({"input_ids": tokens}, f"{folder}/batch.safetensors")
        command = [
            "kerf-run",
            str(executable),
            "--json",
            f"--steps={STEPS}",
            f"--lr={LEARNING_RATE}",
        ]
        command += [f"--weights={folder}", f"--inputs={folder}/batch.safetensors"]
        ours = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
        if options.profile:
            subprocess.run([*command, "--profile"], check=True, stdout=subprocess.DEVNULL)
    theirs = train_in_pytorch(model, tokens)

    plan = json.loads((options.folder / "large.json").read_text())
    print(torch.cuda.get_device_name())
    print(f"Kerf       {milliseconds(ours):6.1f} ms  {plan['peak_bytes'] / 2**30:.1f} GiB planned")
    print(f"predicted  {1e3 * plan['step_seconds']:6.1f} ms")
    allocated = torch.cuda.max_memory_allocated() / 2**30
    print(f"PyTorch    {milliseconds(theirs):6.1f} ms  {allocated:.1f} GiB allocated")
    for our, their in zip(ours, theirs, strict=True):
        print(f"loss {our['loss']:.4f} in Kerf, {their['loss']:.4f} in PyTorch")
        if not math.isclose(our["loss"], their["loss"], rel_tol=2**-7):
            sys.exit("the losses differ")


if __name__ == "__main__":
    main()
