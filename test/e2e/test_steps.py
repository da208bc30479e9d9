"""What a step does with its gradient, and what a run takes as data."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import TINY_GPT2, example, kerf, on_cpus, refused, steps_of, write_json

# The gradients are x for each column of w, times 1.5, and `slope` for g.
TWO_LAYERS = """
!x = tensor<1x4xf32>
!w = tensor<4x4xf32>
!s = tensor<f32>
func.func private @first(%x: !x, %w: !w) -> !x {
  %y = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  return %y : !x
}
func.func private @second(%y: !x, %slope: !s, %g: !s) -> !s {
  %c = graph.constant dense<1.5> : !s
  %sum = graph.reduce sum "bo->" %y : (!x) -> !s
  %a = graph.mul %sum, %c : !s
  %b = graph.mul %g, %slope : !s
  %loss = graph.add %a, %b : !s
  return %loss : !s
}
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %slope = graph.input "slope" : !s
  %w = graph.parameter "w" constant(0.0) : !w
  %g = graph.parameter "g" constant(0.0) : !s
  %y = call @first(%x, %w) : (!x, !w) -> !x
  %loss = call @second(%y, %slope, %g) : (!x, !s, !s) -> !s
  graph.loss %loss : !s
  return
}
"""


def compile_two_layers(layout, rows, slope=4):
    Path("m.mlir").write_text(TWO_LAYERS)
    kerf(f"compile m.mlir --batch 1 --optimizer sgd {on_cpus(layout)} -o m.kerf")
    x = np.repeat(np.array(rows, np.float32)[:, None], 4, axis=1)
    save_file({"x": x, "slope": np.array(slope, np.float32)}, "in.safetensors")
    return "m.kerf --inputs in.safetensors --lr 1 --save out"


@pytest.mark.parametrize("layout", ["pp=2", "tp=4"])
def test_norms_of_three_and_four_are_clipped_by_five(layout):
    """They are two stages', or those of a split and of a replicated parameter."""
    [step] = steps_of(compile_two_layers(layout, [0.5]) + " --clip 1")
    assert step["gradient_norm"] == 5
    saved = load_file("out/model.safetensors")
    assert (np.linalg.norm(saved["w"]), saved["g"]) == pytest.approx((0.6, -0.8), rel=1e-5)


def test_a_loss_that_is_not_finite_stops_the_run_before_the_update():
    run = compile_two_layers("pp=2", [1, 1, 1, np.nan])
    result = kerf(f"run {run} --steps 9 --save-every 2 --gradients g.safetensors", status=1)
    gradients = load_file("g.safetensors")
    assert (np.isnan(gradients["w"]).all(), gradients["g"]) == (True, 4)
    assert len(result.stdout.splitlines()) == 3
    assert result.stderr.count("error:") == 1
    assert "at step 4, the loss is not finite" in result.stderr
    for folder, steps in (("out", 2), ("out/before-step-4", 3)):
        saved = load_file(f"{folder}/model.safetensors")
        assert saved["g"] == -4 * steps
        assert (saved["w"] == -1.5 * steps).all()


def test_a_gradient_that_is_not_finite_does_too():
    run = compile_two_layers("dp=1", [1], slope=1e30)
    assert "at step 1, the gradient's norm is not finite" in kerf(f"run {run}", status=1).stderr
    assert not list(Path("out").iterdir())


def test_the_norm_of_a_long_bucket_is_summed_in_runs():
    kerf(f"compile {example('mlp')} --batch 2 {on_cpus('dp=1')} -o m.kerf")
    rows = np.random.default_rng(0).normal(size=(2, 2, 256)).astype(np.float32)
    save_file({"x": rows[0], "target": rows[1]}, "in.safetensors")
    [step] = steps_of("m.kerf --inputs in.safetensors --gradients g.safetensors")
    squares = sum(np.square(g, dtype=float).sum() for g in load_file("g.safetensors").values())
    assert step["gradient_norm"] == pytest.approx(squares**0.5, rel=1e-6)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One model without dropout and with it, and a file of ten rows."""
    folder = tmp_path_factory.mktemp("models")
    config = write_json(folder / "config.json", TINY_GPT2 | {"n_layer": 1})
    for dropout in ("off", "config"):
        flags = f"--batch 2 --seq 8 --dropout {dropout} {on_cpus('dp=1')}"
        kerf(f"compile {config} {flags} -o {folder}/{dropout}.kerf")
    np.save(folder / "ids.npy", np.random.default_rng(0).integers(11, size=83))
    return folder


def losses(arguments):
    return [step["loss"] for step in steps_of(arguments)]


def test_evaluation_has_no_dropout_and_leaves_training_alone(models):
    data = f"{models}/ids.npy"
    plain, dropped = (
        json.loads(kerf(f"run {models}/{name}.kerf --steps 0 --eval-data {data} --json").stdout)
        for name in ("off", "config")
    )
    assert dropped == {"step": 0, "eval_loss": pytest.approx(plain["eval_loss"], rel=1e-6)}
    run = f"{models}/config.kerf --data {data} --steps 3"
    assert losses(run) == losses(f"{run} --eval-data {data} --eval-every 1")
    assert losses(run)[0] != losses(f"{models}/off.kerf --data {data}")[0]


def test_an_epoch_takes_each_row_once_in_an_order_of_its_own(models):
    run = f"{models}/off.kerf --data {models}/ids.npy --lr 0 --steps 10"
    steps = steps_of(f"{run} --eval-data {models}/ids.npy")
    first, second = np.reshape([step["loss"] for step in steps], (2, 5))
    assert [first.mean(), second.mean()] == pytest.approx([steps[-1]["eval_loss"]] * 2, rel=1e-6)
    assert list(first) != list(second)


def test_every_type_of_file_gives_the_same_run(models):
    ids, run = np.load(models / "ids.npy"), f"{models}/off.kerf --steps 2 --data"
    expected = losses(f"{run} {models}/ids.npy")
    for dtype in ("uint8", "uint16", "int32", "uint64"):
        ids.astype(dtype).tofile("ids.bin")
        assert losses(f"{run} ids.bin --data-type {dtype}") == expected
    with Path("ids.npy").open("wb") as file:
        np.lib.format.write_array(file, ids[:80].reshape(4, 20).astype(np.uint32), version=(2, 0))
    assert losses(f"{run} ids.npy") == expected
    for dtype in (">u2", ">i4", ">i8"):
        np.save("ids.npy", ids.astype(dtype))
        assert losses(f"{run} ids.npy") == expected


def test_inputs_may_be_unsigned(models):
    ids, found = np.load(models / "ids.npy")[:80].reshape(10, 8), []
    for dtype in ("int64", "uint16", "uint32", "uint64"):
        save_file({"input_ids": ids.astype(dtype)}, "inputs.safetensors")
        found.append(losses(f"{models}/off.kerf --steps 2 --inputs inputs.safetensors"))
    assert found == found[:1] * 4


def test_a_file_larger_than_memory_is_mapped(models):
    with Path("huge.bin").open("wb") as file:
        file.truncate(2**38)
    assert len(losses(f"{models}/off.kerf --data huge.bin --data-type uint16 --steps 2")) == 2
    Path("huge.bin").unlink()


def test_a_bad_id_far_into_a_file_ends_the_run_and_loses_no_step(models):
    ids = np.zeros(2**22 + 2**18, np.uint8)
    ids[2**22 + 8 :] = 11
    np.save("ids.npy", ids)
    result = kerf(f"run {models}/off.kerf --data ids.npy --steps 999 --save out", status=2)
    position = int(re.search(r"ids.npy: has the id 11 at position (\d+)", result.stderr)[1])
    assert ids[position] == 11
    assert f"saved step {len(result.stdout.splitlines())} in out" in result.stderr


def test_the_line_of_a_step(models):
    run = f"{models}/off.kerf --data {models}/ids.npy --steps 2"
    number = r"[\d.e+-]+"
    assert re.fullmatch(
        rf"step 2  loss {number}  norm {number}  lr 0.001  {number} s  \d+ tokens/s"
        rf"  MFU {number}%  0:00:00 left  eval {number}  saved",
        kerf(f"run {run} --eval-data {models}/ids.npy --save out").stdout.splitlines()[-1],
    )
    plan = json.loads(load_file(models / "off.kerf")["plan"].tobytes())
    first = steps_of(run)[0]
    assert first["tokens_per_second"] * first["seconds"] == pytest.approx(16, rel=1e-5)
    assert first["seconds_left"] == first["seconds"]
    speed = plan["step_seconds"] / first["seconds"]
    assert first["utilisation"] == pytest.approx(plan["utilisation"] * speed, rel=1e-5)


def test_a_count_with_leading_zeros_is_decimal(models):
    run = f"{models}/off.kerf --data {models}/ids.npy"
    assert losses(f"{run} --steps 010 --seed 009 --warmup 00") == losses(
        f"{run} --steps 10 --seed 9"
    )


def test_bad_token_files_are_refused(models):
    run = f"run {models}/off.kerf --data"
    for array, fragment in [
        (np.arange(16), "has the id 11 at position 11, but the model takes ids from 0 to 10"),
        (np.full(16, -100), "has the id -100 at position 0"),
        (np.zeros(7, int), "has 7 tokens, but a row takes 8"),
        (np.zeros(16), "has elements of type '<f8'"),
        (np.zeros(16, ">f4"), "has elements of type '>f4'"),
        (np.full(16, -2, ">i2"), "has the id -2 at position 0"),
        (np.zeros((4, 4), int, order="F"), "is in Fortran order"),
        (np.zeros(16, [("a", int)]), "its header is not that of a plain .npy array"),
    ]:
        np.save("bad.npy", array)
        refused(f"{run} bad.npy", f"bad.npy: {fragment}")
    whole = (models / "ids.npy").read_bytes()
    for size, fragment in [(0, "is not a .npy"), (20, "is cut short"), (200, "is cut short")]:
        Path("bad.npy").write_bytes(whole[:size])
        refused(f"{run} bad.npy", f"bad.npy: {fragment}")
    Path("raw.bin").write_bytes(bytes(33))
    refused(f"{run} raw.bin", "raw.bin", "--data-type")
    refused(f"{run} raw.bin --data-type uint16", "33 bytes")
    refused(f"{run} missing.npy", "missing.npy")
    np.savez("ids.npz", np.zeros(16, int))
    refused(f"{run} ids.npz", "ids.npz: is an archive", "numpy.save")
    refused(f"run {models}/off.kerf", "--data", "--inputs")


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--inputs x", "--data or --inputs, not both"),
        ("--save-every 2", "add --save"),
        ("--save ''", "--save: its value is empty"),
        ("--resume ''", "--resume: its value is empty"),
        ("--weights ''", "--weights: its value is empty"),
        ("--clip ''", "--clip: its value is empty"),
        ("--save-every ''", "--save-every: its value is empty"),
        ("--eval-every 2", "need --eval-data"),
        ("--clip -1", "--clip is -1"),
        ("--clip nan", "--clip is nan"),
        ("--warmup -1", "--warmup is -1"),
        ("--schedule linear", "cosine"),
        ("--min-lr 0", "need --schedule cosine"),
        ("--schedule cosine --min-lr 1", "falls from --lr, which is 0.001"),
        ("--schedule cosine --warmup 5 --decay-steps 5", "includes the 5 steps of --warmup"),
    ],
)
def test_bad_flags_are_refused(models, flags, fragment):
    refused(f"run {models}/off.kerf --data {models}/ids.npy {flags}", fragment)
