"""Runs executables that cases.py compiled elsewhere, against PyTorch. See tools/gpu/check.sh."""

import json
import math
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import op_cases
from cases import BATCH, MODELS, OPS, RESUMED, SEQUENCE, TRAINING, stem
from graphs import assert_matches
from reference import STEPS, Reference, load, random_ids, save_random_model, snapshot

FOLDER = Path(os.environ["KERF_EXECUTABLES"]).resolve()
# PyTorch's. In a dry run, only Kerf has a GPU: the emulator's.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {"f32": op_cases.TOLERANCE, "bf16": op_cases.BF16_TOLERANCE}


def run(name, layout, *flags):
    """Starts each rank as a launcher would, and returns rank 0's steps."""
    axes = ("dp=", "tp=", "pp=", "cp=")
    ranks = math.prod(int(pin[3:]) for pin in layout.split(",") if pin.startswith(axes))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    world = {"WORLD_SIZE": str(ranks), "NCCL_COMM_ID": address}
    if torch.cuda.device_count() < ranks:
        world["KERF_SHARE_GPU"] = "1"
    processes = [
        subprocess.Popen(
            ["timeout", "120", "kerf-run", FOLDER / f"{name}.kerf", "--json", *flags],
            env=os.environ | world | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * ranks
    return [json.loads(line) for line in outputs[0].splitlines()]


@pytest.mark.parametrize("case", OPS, ids=stem)
def test_op(case, tmp_path):
    name, dtype, layout = case
    graph = op_cases.build(getattr(op_cases, name), BATCH)
    folder = graph.save(tmp_path)
    files = ["--weights", folder, "--inputs", folder / "inputs.safetensors"]
    steps = run(stem(case), layout, *files, "--gradients", folder / "out.safetensors")
    assert steps[0]["loss"] == pytest.approx(graph.loss, rel=TOLERANCES[dtype])
    assert_matches(load_file(folder / "out.safetensors"), graph.gradients(), TOLERANCES[dtype])


def assert_as_close_as_autocast(gradients, exact, folder, ids):
    """How far bf16 moves a deep model's gradients depends on the model, so PyTorch sets the scale.

    It gets a factor of two, because it keeps the residual stream in f32 and Kerf does not.
    """
    model, ids = load(folder).to(DEVICE), ids.to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    for name, parameter in model.named_parameters():
        allowed = 2 * (parameter.grad.cpu() - exact[name]).norm()
        assert (gradients[name] - exact[name]).norm() <= allowed, name


def losses_in_bf16(folder, ids):
    """With bf16 copies of f32 weights, as in Kerf. Early updates are finer than those copies, so
    the losses fall more slowly than in f32."""
    model, losses = load(folder), []
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        copies = {name: weight.bfloat16() for name, weight in model.named_parameters()}
        loss = torch.func.functional_call(model, copies, ids, {"labels": ids}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("case", TRAINING, ids=stem)
def test_training(case, tmp_path):
    name, dtype, layout = case
    folder = save_random_model(tmp_path / "model", MODELS[name])
    ids = random_ids(MODELS[name]["vocab_size"], BATCH, SEQUENCE)
    reference = Reference(folder, tmp_path, {"input_ids": ids}, BATCH)
    files = ["--weights", folder, "--inputs", reference.inputs]
    # Loading joins the experts' tensors, as transformers holds them in memory.
    out = shutil.copytree(folder, tmp_path / "gradients")
    run(stem(case), layout, *files, "--gradients", out / "model.safetensors")
    gradients = snapshot(load(out))
    if dtype == "f32":
        assert_matches(gradients, reference.gradients, TOLERANCES[dtype])
    else:
        assert_as_close_as_autocast(gradients, reference.gradients, folder, ids)
    losses = [step["loss"] for step in run(stem(case), layout, *files, f"--steps={STEPS}")]
    if dtype == "f32":
        assert losses == pytest.approx(reference.losses, rel=1e-4)
    else:
        assert losses == pytest.approx(losses_in_bf16(folder, ids), rel=2**-8)


@pytest.mark.parametrize("case", RESUMED, ids=stem)
def test_graphs_and_resuming_change_no_bit(case, tmp_path, monkeypatch):
    name, _, layout = case
    ids = random_ids(MODELS[name]["vocab_size"], 2 * BATCH, SEQUENCE)
    save_file({"input_ids": ids}, tmp_path / "inputs.safetensors")

    def train(folder, *flags):
        files = ["--inputs", tmp_path / "inputs.safetensors", "--save", tmp_path / folder]
        run(stem(case), layout, *files, "--clip=0.1", "--warmup=2", *flags)
        return load_file(tmp_path / folder / "model.safetensors")

    monkeypatch.setenv("KERF_CUDA_DETERMINISTIC", "1")
    replayed = train("unbroken", "--steps=4")
    monkeypatch.setenv("KERF_CUDA_GRAPHS", "0")
    train("stopped", "--steps=2")
    resumed = train("resumed", "--steps=4", "--resume", tmp_path / "stopped")
    torch.testing.assert_close(resumed, replayed, rtol=0, atol=0)
