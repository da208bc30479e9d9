"""Runs on token files, with schedules, clipping and evaluation, against a PyTorch loop."""

import json
import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tokenizers
import torch

from harness import EXAMPLES, TINY_GPT2, kerf, on_cpus, steps_of
from reference import load, loss_in_f64, save_random_model

TUTORIAL = (EXAMPLES.parent / "docs" / "training.md").read_text()
FETCH, TOKENIZE, TRAIN, RESUME, ORDER = re.findall(r"```\w+\n(.*?)```", TUTORIAL, re.DOTALL)


def rows_of(path, length):
    ids = torch.from_numpy(np.load(path).astype(np.int64))
    return ids[: len(ids) // length * length].view(-1, length)


def loss_of(model, ids):
    return loss_in_f64(model(ids).logits, ids)


def train_in_pytorch(folder, rows, *, batch, steps, lr, warmup, clip, seed=0):
    """Returns the model, and what Kerf should print for each step."""
    documented = {}
    exec(ORDER, documented)
    model = load(folder)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=lr, fused=True)
    schedules = torch.optim.lr_scheduler
    rise = schedules.LambdaLR(optimizer, lambda done: (done + 1) / warmup)
    fall = schedules.CosineAnnealingLR(optimizer, steps - warmup, lr / 10)
    schedule = schedules.SequentialLR(optimizer, [rise, fall], [warmup])
    lines = []
    for first in range(0, steps * batch, batch):
        taken = [documented["row_at"](first + i, len(rows), seed) for i in range(batch)]
        loss = loss_of(model, rows[taken])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        rate = optimizer.param_groups[0]["lr"]
        lines.append({"loss": loss.item(), "gradient_norm": norm.item(), "lr": rate})
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    assert any(line["gradient_norm"] > clip for line in lines)
    return model, lines


def column(lines, key):
    return np.array([line[key] for line in lines])


def shell(commands):
    result = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def save_tiny_stand_in(folder):
    save_random_model(folder, TINY_GPT2 | {"vocab_size": 256, "n_positions": 32, "n_layer": 2})
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({letter: i for i, letter in enumerate(letters)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.save(f"{folder}/tokenizer.json")


@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.long)])
def test_the_tutorial_follows_pytorch(size):
    download, write_text = FETCH.splitlines()
    if size == "tiny":
        save_tiny_stand_in("distilgpt2")
    else:
        try:
            huggingface_hub.hf_hub_download("distilbert/distilgpt2", "config.json")
        except OSError as error:
            pytest.skip(f"cannot download distilbert/distilgpt2: {type(error).__name__}")
        shell(download)
    shell(write_text)
    subprocess.run([sys.executable, "-c", TOKENIZE], check=True)
    printed = shell(f"{TRAIN.strip()} --json").splitlines()
    lines = [json.loads(line) for line in printed if line.startswith('{"step"')]
    assert shell(RESUME) == ""

    model, expected = train_in_pytorch(
        "distilgpt2", rows_of("train.npy", 32), batch=4, steps=100, lr=1e-4, warmup=10, clip=1
    )
    error = abs(column(lines, "loss") - column(expected, "loss")).max()
    print(f"largest difference in loss: {error:.1e}", lines[0], lines[49], lines[99], sep="\n")
    assert error < 1e-3
    assert [line["step"] for line in lines if "eval_loss" in line and line["saved"]] == [50, 100]
    held_out = rows_of("valid.npy", 32)[:32]
    with torch.no_grad():
        before, after, saved = (
            loss_of(each, held_out).item() for each in (load("distilgpt2"), model, load("tuned"))
        )
    print(f"held-out loss: {before:.4f} before, {saved:.4f} after")
    assert saved == pytest.approx(after, abs=1e-3)
    assert lines[-1]["eval_loss"] == pytest.approx(saved, abs=1e-4)
    assert saved < before - 0.1
    # A real model's is large, and pytest keeps its last folders.
    for path in [*Path("tuned").iterdir(), Path("distilgpt2/model.safetensors")]:
        path.unlink()


@pytest.fixture(scope="module")
def tiny_run(tmp_path_factory):
    """A tied GPT-2 whose vocabulary no axis divides, over more than two epochs."""
    folder = save_random_model(tmp_path_factory.mktemp("model"), TINY_GPT2 | {"n_layer": 4})
    ids = np.random.default_rng(0).integers(11, size=150, dtype=np.uint16)
    np.save(folder / "train.npy", ids[:93])
    # Six rows, so the second batch is half full.
    np.save(folder / "valid.npy", ids[93:])
    rows = rows_of(folder / "train.npy", 9)
    model, lines = train_in_pytorch(
        folder, rows, batch=4, steps=6, lr=0.01, warmup=2, clip=2, seed=7
    )
    flags = (
        f"--weights {folder} --data {folder}/train.npy --eval-data {folder}/valid.npy --seed 7"
        " --steps 6 --lr 0.01 --warmup 2 --schedule cosine --min-lr 0.001 --clip 2"
        " --weight-decay 0.1 --weight-decay-on matrices --eval-every 4"
    )
    return folder, flags, model, lines


def check_tiny_run(tiny_run, layout):
    folder, flags, model, expected = tiny_run
    kerf(f"compile {folder} --batch 4 --seq 9 {on_cpus(layout)} -o model.kerf")
    lines = steps_of(f"model.kerf {flags} --save saved")
    for key in ("loss", "gradient_norm", "lr"):
        np.testing.assert_allclose(column(lines, key), column(expected, key), rtol=1e-4)
    assert [line["step"] for line in lines if "eval_loss" in line] == [4, 6]
    held_out = loss_of(model, rows_of(folder / "valid.npy", 9)).item()
    assert lines[-1]["eval_loss"] == pytest.approx(held_out, rel=1e-4)
    # Decay would move a gain by 0.4%, and its absence a matrix.
    saved = dict(load("saved").named_parameters())
    for name, weight in model.named_parameters():
        if name.endswith("weight"):
            assert (saved[name] - weight).norm() < 5e-4 * weight.norm(), name


@pytest.mark.parametrize(
    "layout",
    [
        "dp=2,pp=2,micro=1,zero=3,schedule=zero-bubble",
        "cp=2,pp=2,micro=1,zero=2,schedule=interleaved,chunks=2",
        "tp=4,scheme=2d",
    ],
)
def test_a_run_matches_under_any_layout(tiny_run, layout):
    check_tiny_run(tiny_run, layout)


@pytest.mark.usefixtures("emulated_cuda")
def test_a_run_matches_on_emulated_gpus(tiny_run):
    check_tiny_run(tiny_run, "dp=2,zero=1")
