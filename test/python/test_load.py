"""`kerf.load`: a loop of one's own trains as PyTorch's does, alone and under mpirun."""

import copy
import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, TensorDataset

import kerf

from harness import EXAMPLES, TINY_LLAMA
from pages import shell

ROWS, TOKENS = 4, 7
# The last batch is short.
IDS = torch.randint(53, (11, TOKENS), generator=torch.Generator().manual_seed(0))
RATES = [0.3, 0.1, 0.2]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A module, and its folder."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**TINY_LLAMA | {"num_hidden_layers": 2})
    module = transformers.AutoModelForCausalLM.from_config(config)
    module.save_pretrained(folder := tmp_path_factory.mktemp("llama"))
    return module, folder


def compiled(llama, path, ranks=1, **flags):
    flags = {"cluster": f"cpu:{ranks}", "batch": ROWS, "seq": TOKENS, "optimizer": "sgd"} | flags
    return kerf.compile(llama[1], path, **flags)


@pytest.fixture(scope="module")
def alone(llama, tmp_path_factory):
    return compiled(llama, tmp_path_factory.mktemp("alone") / "m.kerf", optimizer="adamw")


@pytest.fixture(scope="module")
def expected(llama):
    """Each step's loss and norm under SGD, then the first batch's loss; and the weights."""
    module, steps = copy.deepcopy(llama[0]), []
    for ids, lr in zip(IDS.split(ROWS), RATES, strict=True):
        module.zero_grad()
        loss = module(ids, labels=ids).loss
        loss.backward()
        steps += [loss.item(), torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5).item()]
        torch.optim.SGD(module.parameters(), lr, weight_decay=0.1).step()
    return [*steps, module(IDS[:ROWS], labels=IDS[:ROWS]).loss.item()], module.state_dict()


def assert_saved(folder, weights):
    saved = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
    torch.testing.assert_close(saved, weights, rtol=1e-4, atol=1e-6)


def test_a_loop_trains_as_pytorchs_does(llama, expected):
    threads, seen = torch.get_num_threads(), []
    executable = compiled(llama, "m.kerf")
    with kerf.load(executable, weights=llama[0].state_dict(), threads=threads + 1) as model:
        assert (model.rank, model.ranks, model.inputs) == (0, 1, ("input_ids",))
        for ids, lr in zip(DataLoader(IDS, ROWS), RATES, strict=True):
            step = model.step({"input_ids": ids}, lr=lr, weight_decay=0.1, clip=0.5)
            seen += [step.loss, step.gradient_norm]
        assert [*seen, model.evaluate(IDS[:ROWS])] == pytest.approx(expected[0], rel=1e-4)
        assert (step.step, model.steps_taken, torch.get_num_threads()) == (3, 3, threads)
        model.save("out")
    assert_saved("out", expected[1])
    with pytest.raises(kerf.InputError, match="closed"):
        model.step(IDS[:ROWS])


def test_a_loop_and_kerf_run_resume_each_other(alone):
    batch = {"input_ids": IDS[:ROWS]}
    whole = kerf.run(alone, inputs=batch, steps=5, seed=3, threads=1)
    first = kerf.load(alone, seed=3, threads=1)
    steps = [first.step(batch)]
    first.save("out")
    steps += kerf.run(alone, inputs=batch, steps=3, resume="out", save="out", threads=1)
    second = kerf.load(alone, resume="out", threads=1)
    steps += [second.step(batch), second.step(batch)]
    assert [x.step for x in steps] == [1, 2, 3, 4, 5]
    assert [np.float32(x.loss) for x in steps] == [np.float32(x.loss) for x in whole]
    assert first.step(batch).loss == np.float32(whole[1].loss)


def test_batches_are_taken_as_loaders_give_them(alone):
    model, ids = kerf.load(alone), IDS[:ROWS]
    for batch in [
        ids,
        [ids],
        ids.numpy().astype(np.uint16),
        ids.numpy().astype(">i4"),
        ids.to(torch.uint16),
        {"input_ids": ids.T.contiguous().T, "labels": ids.int(), "use_cache": False},
        {"input_ids": np.asfortranarray(ids.numpy())},
        {"input_ids": ids.tolist(), "labels": None},
        transformers.BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids) > 0}),
    ]:
        assert model.evaluate(batch) == model.evaluate({"input_ids": ids})


def test_bad_calls_are_refused_and_change_nothing(alone):
    model, ids = kerf.load(alone), IDS[:ROWS]
    before = model.evaluate(ids)
    for batch, settings, message in [
        ({"input_ids": ids, "lables": ids}, {}, "'lables' is not an input"),
        ({"labels": ids}, {}, "lacks 'input_ids'"),
        ((ids, ids), {}, "one tensor for each of: input_ids"),
        ("text", {}, "a dict of tensors"),
        ({}, {}, "no tensors"),
        (IDS, {}, "11 rows, but .* for 4"),
        (ids[:0], {}, "at least one row"),
        (ids[:, :3], {}, r"compiled for \[rows, 7\]"),
        (ids + 53, {}, "indices from 0 to 52"),
        (ids.float(), {}, "has type F32"),
        ({"input_ids": [[1, 2], [3]]}, {}, "'input_ids' is no tensor"),
        ({"input_ids": ["a", "b"]}, {}, "needs numbers"),
        ({"input_ids": ids, "attention_mask": 0 * ids}, {}, "--padded"),
        (ids, {"lr": -1}, "learning rate is -1"),
        (ids, {"clip": float("nan")}, "clipping norm"),
        (ids, {"weight_decay_on": "some"}, "all or matrices"),
    ]:
        with pytest.raises(kerf.InputError, match=message):
            model.step(batch, **settings)
    with pytest.raises(kerf.InputError, match="--mode forward"):
        model.forward(ids)
    Path("file").touch()
    with pytest.raises(kerf.InputError, match="file/out"):
        model.save("file/out")

    with ThreadPoolExecutor() as pool, pytest.raises(kerf.InputError, match="thread that loaded"):
        pool.submit(model.step, ids).result()
    assert (model.steps_taken, model.evaluate(ids)) == (0, before)

    for arguments, message in [
        ({"executable": "absent.kerf"}, "absent.kerf"),
        ({"executable": "file"}, "file"),
        ({"executable": alone, "weights": "absent"}, "absent"),
        ({"executable": alone, "resume": "absent"}, "absent"),
        ({"executable": alone, "threads": -1}, "threads is -1"),
        ({"executable": alone, "seed": -1}, "seed is -1"),
        ({"executable": alone, "seed": 1.5}, "seed is 1.5"),
        ({"executable": alone, "weights": ""}, "weights is an empty path"),
        ({"executable": alone, "resume": ""}, "resume is an empty path"),
    ]:
        with pytest.raises(kerf.InputError, match=message):
            kerf.load(**arguments)


def test_a_step_that_is_not_finite_can_be_skipped():
    executable = kerf.compile(EXAMPLES / "mlp.mlir", "m.kerf", cluster="cpu:1", batch=ROWS)
    model, other = kerf.load(executable), kerf.load(executable)
    x, target = torch.randn(2, ROWS + 1, 256, generator=torch.Generator().manual_seed(0))
    batch, short = DataLoader(TensorDataset(x.bfloat16(), target.double()), ROWS)
    with pytest.raises(kerf.NotFiniteError, match="step 1"):
        model.step({"x": x[:ROWS] / 0, "target": target[:ROWS]})
    with pytest.raises(kerf.InputError, match="drop a loader's last batch"):
        model.step(short)
    named = {"x": x[:ROWS].bfloat16().float(), "target": target[:ROWS]}
    assert [model.step(batch).loss for _ in "12"] == [other.step(named).loss for _ in "12"]


def test_forward_gives_the_logits(llama):
    model = kerf.load(compiled(llama, "m.kerf", mode="forward"), weights=llama[1])
    first, short = model.forward(IDS[:ROWS])["logits"], model.forward(IDS[:1].numpy())["logits"]
    torch.testing.assert_close(first, llama[0](IDS[:ROWS]).logits, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(short, first[:1].numpy(), strict=True)


def on_ranks(ranks, program, status=0):
    """Runs `program` in each rank, without PyTorch, and returns the `seen` that each leaves."""
    np.save("ids.npy", IDS.numpy())
    Path("rank.py").write_text(
        "import json, pathlib, kerf, numpy as np\nids, seen = np.load('ids.npy'), []\n"
        f"{program}\npathlib.Path(f'{{model.rank}}.json').write_text(json.dumps(seen))"
    )
    package = shlex.quote(str(EXAMPLES.parent / "python"))
    python = f"env PYTHONPATH={package} {shlex.quote(sys.executable)}"
    result = shell(f"mpirun -n {ranks} --oversubscribe {python} rank.py", status, timeout=200)
    if status:
        return result.stderr
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(ranks)]


LOOP = f"""
for _ in range(2):
    model, seen = kerf.load("m.kerf", weights="llama"), []
    for first, lr in zip((0, 4, 8), {RATES}):
        step = model.step(ids[first : first + 4], lr=lr, weight_decay=0.1, clip=0.5)
        seen += [step.loss, step.gradient_norm]
    seen.append(model.evaluate(ids[:4]))
    model.save("out")
    model.close()
logits = kerf.load("forward.kerf", weights="llama").forward(ids[:3])["logits"]
np.save(f"logits{{model.rank}}.npy", logits)
"""


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (4, "tp=2,pp=2,micro=2"),
        (4, "dp=2,cp=2"),
        pytest.param(4, "tp=4,scheme=2d", marks=pytest.mark.long),
    ],
)
def test_each_rank_of_mpirun_gets_the_whole_models_results(ranks, layout, llama, expected):
    Path("llama").symlink_to(llama[1])
    compiled(llama, "m.kerf", ranks, layout=layout + ",zero=3" * ("dp" in layout))
    compiled(llama, "forward.kerf", ranks, layout=layout, mode="forward")
    logits = llama[0](IDS[:3]).logits.detach().numpy()
    for rank, seen in enumerate(on_ranks(ranks, LOOP)):
        assert seen == pytest.approx(expected[0], rel=1e-4)
        np.testing.assert_allclose(np.load(f"logits{rank}.npy"), logits, rtol=1e-4, atol=1e-5)
    assert_saved("out", expected[1])


DISAGREE = """
model = kerf.load("m.kerf")
rank, good = model.rank, ids[:4]
for batch, lr in [(ids[rank:][:4], 0), (good, rank), (good + 99 * rank, 0), ([good, "a"][rank], 0)]:
    try:
        model.step(batch, lr=lr)
    except kerf.InputError as error:
        seen.append(str(error))
seen.append(model.step(ids[:4]).step)
"""
FAIL = """
model = kerf.load("m.kerf")
assert model.rank == 0, "a fault in the loop"
model.step(ids[:4])
"""


def test_ranks_that_disagree_are_told_and_one_that_fails_ends_the_job(llama):
    executable = compiled(llama, "m.kerf", 2, layout="dp=2")
    with pytest.raises(kerf.InputError, match="mpirun -n 2"):
        kerf.load(executable)
    first, second = on_ranks(2, DISAGREE)
    assert all("different batches or settings" in each for each in first[:2] + second[:2])
    assert all("another rank has refused" in each for each in first[2:4])
    assert ("indices from 0" in second[2], "a dict of tensors" in second[3]) == (True, True)
    assert first[4] == second[4] == 1
    assert "a fault in the loop" in on_ranks(2, FAIL, status=1)
