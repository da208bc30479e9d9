"""Times a language model on one GPU against PyTorch, and its generated kernels against a copy.

    python tools/bench/gpu_step.py FOLDER

FOLDER has large.kerf and its plan, large.json, from `tools/gpu/check.sh pack`: Llama-3.2-1B in
bf16, with 4096 tokens a row. The sides take turns to train the same random weights, with f32
master weights and AdamW, and their losses must agree.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file

STEPS, WARM_UP_STEPS = 8, 3
# Low enough that the one batch is not learnt by heart, leaving no loss to compare.
LEARNING_RATE = 2e-5
LOSS_TOLERANCE = 2**-7
STEP_TARGET, KERNEL_TARGET = 1.1, 0.8
# A copy of so many bytes is far larger than the cache, and its launch does not count.
LARGE_COPY_BYTES = 2**30
# A kernel that moves fewer bytes takes about as long as its launch.
SMALL_KERNEL_BYTES = 2**22


class Step(NamedTuple):
    loss: float
    seconds: float


def read_section(executable: Path, name: str) -> Any:
    with safe_open(executable, "pt") as sections:
        return json.loads(sections.get_tensor(name).numpy().tobytes())


def train_in_kerf(command: list[str]) -> list[Step]:
    lines = map(json.loads, subprocess.check_output(command).splitlines())
    return [Step(line["loss"], line["seconds"]) for line in lines]


def train_in_pytorch(
    model: torch.nn.Module, forward: Callable[..., Any], tokens: torch.Tensor
) -> list[Step]:
    """Leaves the weights as they were, and the GPU's other memory to the next side."""
    start_weights = {name: weight.clone() for name, weight in model.state_dict().items()}
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    steps = []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.autocast(tokens.device.type, torch.bfloat16):
            loss = forward(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        # This waits for all that is queued, the update included.
        steps.append(Step(loss.item(), time.perf_counter() - start))
    model.load_state_dict(start_weights)
    del start_weights, optimizer
    torch.cuda.empty_cache()
    return steps


def compare_steps(sides: dict[str, Callable[[], list[Step]]], rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    errors = []
    for _ in range(rounds):
        runs = {name: train() for name, train in sides.items()}
        for name, steps in runs.items():
            seconds[name] += [step.seconds for step in steps[WARM_UP_STEPS:]]
            for ours, theirs in zip(runs["Kerf"], steps, strict=True):
                errors.append((abs(ours.loss / theirs.loss - 1), ours.loss, theirs.loss, name))

    print("| side | median ms | least | most | Kerf's speed-up |\n|---|---|---|---|---|")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(
            f"| {name} | {1e3 * median:.1f} | {1e3 * min(times):.1f} | {1e3 * max(times):.1f} "
            f"| {median / statistics.median(seconds['Kerf']):.2f} |"
        )
    # After the table, so that a scarce GPU's times are not lost.
    for error, our_loss, their_loss, name in errors:
        if not error <= LOSS_TOLERANCE:
            sys.exit(f"error: a loss is {our_loss} in Kerf and {their_loss} in {name}")
    farthest = max(errors)[0]
    print(f"\nThe target is {STEP_TARGET} over torch.compile. Losses differ by {farthest:.2%}.\n")


def time_copy(pool: torch.Tensor, moved_bytes: int) -> float:
    """Seconds between two events, as Kerf times a kernel, for bytes that are in no cache."""
    size: int = max(min(moved_bytes // 2, pool.shape[1]), 1)
    stride = -(-size // 256) * 256
    starts = [i * stride % (pool.shape[1] - stride + 1) // 256 * 256 for i in range(9)]
    if not pool.is_cuda:
        begin = time.perf_counter()
        pool[1, :size].copy_(pool[0, :size])
        return (time.perf_counter() - begin) * moved_bytes / (2 * size)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in starts]
    # These clear the cache, and keep the GPU busy while the host queues the rest.
    for _ in range(4):
        pool[1].copy_(pool[0])
    for start, (before, after) in zip(starts, events, strict=True):
        before.record()
        pool[1, start : start + size].copy_(pool[0, start : start + size])
        after.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(before.elapsed_time(after) for before, after in events)
    return 1e-3 * milliseconds * moved_bytes / (2 * size)


def compare_kernels(profile: str, kernels: list[dict[str, Any]], device: str) -> None:
    moved = {kernel["name"]: kernel.get("moved_bytes", 0) for kernel in kernels}
    pool_bytes = min(LARGE_COPY_BYTES, 64 * max(moved.values()))
    pool = torch.zeros(2, pool_bytes, dtype=torch.uint8, device=device)
    copy_rate = 2 * pool_bytes / time_copy(pool, 2 * pool_bytes)
    print(f"A copy of {pool_bytes / 2**20:.0f} MiB reads and writes {1e-9 * copy_rate:.0f} GB/s.\n")
    print("| kernel | calls | MB | ms a step | GB/s | of that copy | of one of its size |")
    print("|---|---|---|---|---|---|---|")
    shares, total_bytes, total_seconds = {}, 0, 0.0
    for milliseconds, calls, name in re.findall(
        r"^ *([\d.]+) +[\d.]+ +(\d+) .* (\S+)$", profile, re.M
    ):
        if name not in moved or float(milliseconds) == 0:
            continue
        seconds = 1e-3 * float(milliseconds) / int(calls)
        rate = moved[name] / seconds
        print(
            f"| {name} | {calls} | {1e-6 * moved[name]:.1f} | {milliseconds} | {1e-9 * rate:.0f} "
            f"| {rate / copy_rate:.0%} | {time_copy(pool, moved[name]) / seconds:.0%} |"
        )
        total_bytes += moved[name] * int(calls)
        total_seconds += seconds * int(calls)
        if moved[name] >= SMALL_KERNEL_BYTES:
            shares[name] = rate / copy_rate
    reaching = sum(share >= KERNEL_TARGET for share in shares.values())
    print(
        f"\nTogether they reach {total_bytes / total_seconds / copy_rate:.0%} of the copy. Of the "
        f"{len(shares)} that move {SMALL_KERNEL_BYTES >> 20} MiB or more, {reaching} reach the "
        f"target of {KERNEL_TARGET:.0%}.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--profile", action="store_true", help="show where Kerf's time goes")
    parser.add_argument("--rounds", type=int, default=2, help="turns for each side (default 2)")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="PyTorch's; cpu is for a dry run"
    )
    options = parser.parse_args()
    executable = options.folder / "large.kerf"
    config = transformers.AutoConfig.for_model(**read_section(executable, "files/config.json"))
    manifest = read_section(executable, "manifest")
    plan = json.loads((options.folder / "large.json").read_text())
    shape = next(each["shape"] for each in manifest["inputs"] if each["name"] == "input_ids")
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with torch.device(options.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        tokens = torch.randint(config.vocab_size, shape)
    compiled = torch.compile(model)
    print(torch.cuda.get_device_name() if tokens.is_cuda else "A dry run, which measures no GPU")
    print(f"planned: {1e3 * plan['step_seconds']:.1f} ms, {plan['peak_bytes'] / 2**30:.1f} GiB\n")

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        save_file({"input_ids": tokens.cpu()}, f"{folder}/batch.safetensors")
        command = ["kerf-run", str(executable), "--json", f"--steps={STEPS}"]
        command += [f"--lr={LEARNING_RATE}", f"--weights={folder}"]
        command += [f"--inputs={folder}/batch.safetensors"]
        # First, so that these figures survive a failure of torch.compile.
        profile = subprocess.run([*command, "--profile"], capture_output=True, text=True)
        if profile.returncode != 0:
            sys.exit(profile.stderr)
        if options.profile:
            print(profile.stderr)
        compare_kernels(profile.stderr, manifest["kernels"], options.device)
        sides = {
            "Kerf": lambda: train_in_kerf(command),
            "torch.compile": lambda: train_in_pytorch(model, compiled, tokens),
            "PyTorch eager": lambda: train_in_pytorch(model, model, tokens),
        }
        compare_steps(sides, options.rounds)


if __name__ == "__main__":
    main()
