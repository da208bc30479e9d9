"""A plan applied through DTensor trains on gloo ranks as the whole model does."""

import copy
import dataclasses
import json
import multiprocessing
import os
import traceback
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import transformers
from torch import nn
from torch.distributed.tensor import DTensor

import kerf
import kerf.dtensor.placement

from harness import TINY_GPT2, TINY_LLAMA, pins_of
from tiny_models import FAMILIES

ROWS, TOKENS = 4, 8
CONFIGS = FAMILIES | {
    # Neither 2 nor 4 divides its vocabulary.
    "llama": TINY_LLAMA | {"num_hidden_layers": 2, "num_key_value_heads": 4, "pad_token_id": 3},
    "opt": FAMILIES["opt"] | {"dropout": 0.0},
    "gpt2": TINY_GPT2 | {"n_layer": 2, "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0},
}
MIXTRAL = FAMILIES["mistral"] | {
    "model_type": "mixtral",
    "num_local_experts": 4,
    "head_dim": 8,
    "intermediate_size": 24,
}
# Qwen3 has norms inside attention and a tied head. Phi-3 and GPT-2 have fused weights.
CASES = {
    2: ["qwen3 tp=2", "phi3 tp=2", "gpt2 tp=2", "own tp=2", "own dp=2,zero=1"],
    4: ["qwen3 dp=2,tp=2,sp=on,zero=3,recompute=full,kept=1", "own dp=4,zero=2,replicas=2"],
}
LONG_CASES = {
    2: [
        *(f"{name} tp=2,sp=on" for name in [*CONFIGS, "own"]),
        *(f"{name} tp=2" for name in ("gemma2", "gpt_neox", "opt")),
        "qwen3 dp=2",
        "mixtral dp=2,zero=2",
    ],
    4: ["llama tp=4", "gpt2 dp=2,tp=2", "own dp=2,tp=2,zero=2,recompute=full"],
}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 24), nn.Linear(24, 16)
        self.scale = nn.Parameter(torch.rand(1))

    def forward(self, x):
        y = self.down(torch.relu_(self.up(self.norm(x))) * self.scale)
        y += x
        return y


class Own(nn.Module):
    """It writes in place, has a frozen weight and an odd width, and an op that has no pieces."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 16).requires_grad_(False)
        self.blocks = nn.Sequential(Block(), Block())
        self.last = nn.Parameter(torch.randn(16, 5))

    def forward(self, x, y):
        return nn.functional.mse_loss((self.blocks(self.first(x)) @ self.last).cumsum(1), y)


def make(name, folder):
    """A module, a batch for it, and the flags that plan it."""
    torch.manual_seed(0)
    if name == "own":
        module, batch = Own(), {"x": torch.randn(ROWS, 6), "y": torch.randn(ROWS, 5)}
        return module, batch, {"model": kerf.export(module, batch, folder)}
    config = transformers.AutoConfig.for_model(**(CONFIGS | {"mixtral": MIXTRAL})[name])
    config.save_pretrained(folder)
    attention = "eager" if name == "gemma2" else "sdpa"
    module = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    ids = torch.randint(config.vocab_size, (ROWS, TOKENS))
    return module, {"input_ids": ids, "labels": ids}, {"model": folder, "seq": TOKENS}


def plan_for(flags, ranks, layout):
    return kerf.estimate(**flags, cluster=f"cpu:{ranks}", batch=ROWS, layout=layout)


def train(module, batch):
    """The loss and the gradients of two steps, and the weights after them."""

    def whole(x):
        return (x.full_tensor() if isinstance(x, DTensor) else x).clone()

    seen = {}
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
    for step in (1, 2):
        result = module(**batch)
        loss = getattr(result, "loss", result)
        loss.backward()
        seen[f"loss {step}"] = loss.detach()
        for name, x in module.named_parameters():
            if x.requires_grad:
                seen[f"gradient {step} of {name}"] = whole(x.grad)
        nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return seen | {name: whole(x.detach()) for name, x in module.named_parameters()}


def check_on_rank(module, batch, plan, expected):
    dp, tp = plan.layout["dp"], plan.layout["tp"]
    module = copy.deepcopy(module)
    # The first rank's weights count.
    next(module.parameters()).data += dist.get_rank()
    assert kerf.parallelize(module, plan) is module
    rows = {name: x.chunk(dp)[dist.get_rank() // tp] for name, x in batch.items()}
    with mock.patch.object(collectives, "all_reduce", wraps=collectives.all_reduce) as counter:
        seen = train(module, rows)
    all_reduces = sum(call.args[0].ndim > 1 for call in counter.call_args_list)
    for step in (1, 2):
        dist.all_reduce(seen[f"loss {step}"].div_(dp * tp))
    torch.testing.assert_close(seen, expected, rtol=1e-4, atol=1e-5)

    shards = dp // plan.layout["replicas"] if plan.layout["zero"] else 1
    held = sum(x.to_local().numel() for x in module.parameters())
    planned = sum(torch.Size(x.local_shape).numel() for x in plan.parameters.values())
    assert held == pytest.approx(planned / shards, rel=0.05)
    return all_reduces


def run_rank(rank, ranks, folder, cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.filterwarnings("error", ".* gathers its split weights")
    store = f"file://{folder}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=200), ranks, rank)
    results = {}
    for name, case in cases.items():
        try:
            results[name] = check_on_rank(*case)
        except Exception:
            results[name] = traceback.format_exc(-4)
    Path(folder, f"{rank}.json").write_text(json.dumps(results))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {}

    def model(name):
        if name not in made:
            module, batch, flags = make(name, tmp_path_factory.mktemp(name))
            made[name] = module, batch, flags, train(copy.deepcopy(module), batch)
        return made[name]

    return model


@pytest.mark.parametrize(
    ("ranks", "names"),
    [*CASES.items(), *(pytest.param(*each, marks=pytest.mark.long) for each in LONG_CASES.items())],
)
def test_it_trains_as_the_whole_model(ranks, names, models, tmp_path):
    cases = {}
    for name in names:
        model, layout = name.split()
        module, batch, flags, expected = models(model)
        cases[name] = module, batch, plan_for(flags, ranks, pins_of(layout)), expected
    # Forked ranks need not import PyTorch again.
    fork = multiprocessing.get_context("fork")
    group = [fork.Process(target=run_rank, args=(i, ranks, tmp_path, cases)) for i in range(ranks)]
    for process in group:
        process.start()
    for process in group:
        process.join()
    for rank in range(ranks):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        faults = [f"{name}: {fault}" for name, fault in results.items() if isinstance(fault, str)]
        assert not faults, "\n".join(faults)
    if "qwen3 tp=2" in results:
        # In each step, four for a layer as in Megatron's, and one each for the table and the head.
        assert results["qwen3 tp=2"] == 2 * (2 * 4 + 2)


@pytest.mark.parametrize(
    ("layout", "part"),
    [
        ("pp=2,tp=2", "no pp"),
        ("cp=4", "no cp"),
        ("tp=4,scheme=2d", "no scheme=2d"),
        ("tp=4", "the 2 heads of attention's keys"),
        ("dp=4,recompute=selective", "no recompute=selective"),
    ],
)
def test_what_dtensor_cannot_express_is_refused(layout, part, models):
    module, _, flags, _ = models("qwen3")
    message = f"^plan.json: .*{part}.*kerf plan .* --framework dtensor"
    with pytest.raises(kerf.InputError, match=message):
        kerf.parallelize(module, plan_for(flags, 4, layout))


def test_a_plan_that_does_not_match_the_module_is_refused(models):
    module, _, flags, _ = models("own")
    settings = kerf.export_plan(plan_for(flags, 2, "tp=2"), "dtensor")
    for old, new, message in [
        ("blocks.1.up.weight", "blocks.1.upp.weight", "upp.weight.*did you mean blocks.1.up.w"),
        ("[24,16]", "[16,24]", r"blocks.0.up.weight is \[16, 24\] in the plan"),
        ("Shard(0)", "Shard(2)", r"has the placement Shard\(2\)"),
        ("", "", "init_process_group"),
    ]:
        Path("dtensor.json").write_text(settings.text.replace(old, new))
        with pytest.raises(kerf.InputError, match=message):
            kerf.parallelize(module, "dtensor.json")
    assert not any(isinstance(x, DTensor) for x in module.parameters())
    other = dataclasses.replace(settings, json=settings.json | {"target": "nanotron"})
    with pytest.raises(kerf.InputError, match="for nanotron"):
        kerf.parallelize(module, other)


def test_weights_that_transformers_renames_or_joins_are_found(models):
    for name, layout, message in [
        ("gpt_neox", "tp=2", "init_process_group"),
        ("mixtral", "dp=2", "init_process_group"),
        ("mixtral", "tp=2", r"splits .*experts\.0.* plan with tp=1"),
    ]:
        module, _, flags, _ = models(name)
        with pytest.raises(kerf.InputError, match=message):
            kerf.parallelize(module, plan_for(flags, 2, layout))


def test_a_batch_norm_is_not_split_over_replicas(models):
    module, _, flags, _ = models("own")
    module = copy.deepcopy(module)
    module.blocks[1].norm = nn.BatchNorm1d(16)
    with pytest.raises(kerf.InputError, match=r"blocks\.1\.norm .* SyncBatchNorm"):
        kerf.parallelize(module, plan_for(flags, 2, "dp=2"))
