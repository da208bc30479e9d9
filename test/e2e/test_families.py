"""A small random model of each family against transformers."""

import copy
import functools
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from graphs import assert_matches, assert_tensors_close
from harness import kerf, kerf_json, losses_of, on_cpus, refused, run_as_planned, write_json
from reference import load, random_ids, save_random_model
from tiny_models import FAMILIES, MODELS, VARIANTS

CONFIGS = FAMILIES | VARIANTS
ROWS, LENGTH = 4, 13
FLAGS = f"--batch {ROWS} --seq {LENGTH}"


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    # transformers writes its newer spellings into the dictionaries that it is given.
    return functools.cache(
        lambda name: save_random_model(tmp_path_factory.mktemp(name), copy.deepcopy(CONFIGS[name]))
    )


def make_inputs(padded=False):
    ids = random_ids(29, ROWS, LENGTH)
    inputs = {"input_ids": ids, "labels": ids.clone()}
    if padded:
        mask = inputs["attention_mask"] = torch.ones_like(ids)
        mask[0, 7:] = mask[1, :3] = mask[2, 4:6] = 0
        # Neither a hidden token nor the one that a hidden token predicts is counted.
        inputs["labels"][(mask == 0) | (mask.roll(1, 1) == 0)] = -100
    save_file(inputs, "inputs.safetensors")
    return inputs


def check_step(folder, layout, padded=False):
    """The count of parameters, the loss, every gradient, and what is saved."""
    model = load(folder)
    # The default, PyTorch's fused attention, leaves out Gemma's soft cap.
    model.set_attn_implementation("eager")
    loss = model(**make_inputs(padded)).loss
    loss.backward()

    flags = f"{FLAGS} {on_cpus(layout)} {'--padded' * padded}"
    plan = kerf_json(f"compile {folder} {flags} --optimizer sgd -o model.kerf")
    assert plan["model"]["parameters"] == model.num_parameters()
    write_json("plan.json", plan)
    files = f"--weights {folder} --inputs inputs.safetensors --gradients gradients.safetensors"
    assert run_as_planned(f"{files} --lr 0 --save saved") == pytest.approx([loss.item()], rel=1e-5)

    # GPT-NeoX's head has one name in files, and another in memory.
    gradients = load_file("gradients.safetensors")
    gradients = {name.replace("embed_out", "lm_head"): g for name, g in gradients.items()}
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert gradients.keys() == expected.keys()
    assert_matches(gradients, expected, 1e-4)
    saved = load("saved").state_dict()
    for name, tensor in model.state_dict().items():
        assert torch.equal(saved[name], tensor), name


@pytest.mark.parametrize("name", FAMILIES)
def test_one_device_matches(folder_of, name):
    check_step(folder_of(name), "dp=1")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_logits(folder_of, name):
    folder = folder_of(name)
    model = load(folder)
    model.set_attn_implementation("eager")
    with torch.no_grad():
        logits = model(**make_inputs()).logits
    plan = kerf_json(f"compile {folder} {FLAGS} --cluster cpu:1 --mode forward -o model.kerf")
    assert plan["model"]["parameters"] == model.num_parameters()
    kerf(f"run model.kerf --weights {folder} --inputs inputs.safetensors --outputs outputs")
    assert_tensors_close(load_file("outputs"), {"logits": logits}, 1e-5)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("mistral", "cp=3"),
        ("qwen2", "pp=2,micro=2"),
        ("qwen3", "tp=4"),
        ("gemma2", "tp=2,sp=on,recompute=full"),
        ("phi3", "tp=2"),
        ("gpt_neox", "tp=3"),
        ("opt", "cp=2"),
    ],
)
def test_padded_rows_match_under_a_split_layout(folder_of, name, layout):
    check_step(folder_of(name), layout, padded=True)


def imported(model, flags=FLAGS):
    return kerf(f"compile {model} {flags} --stop-after import").stdout


@pytest.mark.parametrize("name", CONFIGS)
def test_old_spellings_and_absent_keys_mean_what_transformers_writes_out(folder_of, name):
    write_json("old.json", CONFIGS[name] | {"initializer_range": 0.1})
    assert imported("old.json") == imported(folder_of(name))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_defaults_are_those_of_transformers(family):
    full = transformers.AutoConfig.for_model(family, num_hidden_layers=2)
    full.to_json_file("full.json", use_diff=False)
    keys = ["model_type", "vocab_size", "hidden_size", "intermediate_size", "ffn_dim"]
    keys += ["num_hidden_layers", "num_attention_heads"]
    write_json("bare.json", {key: getattr(full, key) for key in keys if hasattr(full, key)})
    flags = f"--batch 1 --seq {2048 if family == 'opt' else 5000}"
    assert imported("bare.json", flags) == imported("full.json", flags)


@pytest.mark.parametrize("name", ["gpt2", "llama", *FAMILIES])
def test_dropout_is_where_transformers_has_it(name, monkeypatch):
    config = (MODELS | FAMILIES)[name] | {"n_layer" if name == "gpt2" else "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    keys = [key for key in config.to_dict() if re.search("(pdrop|dropout)$", key)]
    config.update({key: (i + 1) / 8 for i, key in enumerate(keys)})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    rates = []
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p, *_, **__: rates.append(p) or x)
    model.train()(random_ids(11, ROWS, LENGTH))

    config.to_json_file("config.json")
    found = re.findall(r"(?:dropout|rate) (\d\S+)", imported("config.json"))
    assert sorted(map(float, found)) == sorted(rates) != []


def test_parallel_branches_share_one_all_reduce():
    def sent_bytes(parallel):
        write_json("config.json", FAMILIES["gpt_neox"] | {"use_parallel_residual": parallel})
        flags = f"{FLAGS} --mode forward {on_cpus('tp=2')}"
        return kerf_json(f"estimate config.json {flags}")["communication_bytes"]

    assert sent_bytes(False) - sent_bytes(True) == 2 * (ROWS * LENGTH * 32 * 4)


def test_a_window_is_planned_as_a_band_of_the_scores():
    def flops(window):
        write_json("config.json", FAMILIES["mistral"] | {"sliding_window": window})
        plan = kerf_json("estimate config.json --cluster cpu:1 --batch 1 --seq 1000")
        return plan["model"]["step_flops"]

    # Seven products in each of two layers, with four heads of size six, lose a triangle.
    assert flops(None) - flops(100) == pytest.approx(2 * 7 * 2 * 4 * 6 * 900**2 / 2)
    assert flops(1000) == flops(None)


def test_a_fused_weight_is_split_head_by_head(folder_of):
    for name, weight, rows in [
        ("phi3", "model.layers.0.self_attn.qkv_proj.weight", 32),
        ("gpt_neox", "gpt_neox.layers.0.attention.query_key_value.weight", 48),
    ]:
        plan = kerf_json(f"estimate {folder_of(name)} {FLAGS} {on_cpus('tp=2')}")
        assert plan["parameters"][weight]["local_shape"] == [rows, 32]


def test_a_quantised_checkpoint_plans_but_does_not_load(folder_of):
    shutil.copytree(folder_of("qwen3"), "model")
    config = json.loads(Path("model/config.json").read_text())
    write_json("model/config.json", config | {"quantization_config": {"quant_method": "gptq"}})
    flags = f"{FLAGS} --cluster cpu:1 --mode forward"
    assert "is quantised" in kerf(f"compile model {flags} -o model.kerf").stderr
    make_inputs()
    run = "model.kerf --inputs inputs.safetensors"
    refused(f"run {run} --weights model", "config.json", "quantised")

    weights = load_file("model/model.safetensors")
    name = "model.layers.1.mlp.up_proj."
    weight = weights.pop(name + "weight")
    for key, dtype in [("weight", torch.float8_e4m3fn), ("qweight", torch.int32)]:
        save_file(weights | {name + key: weight.to(dtype)}, "quantised.safetensors")
        refused(f"run {run} --weights quantised.safetensors", name + key, "quantised")

    losses_of(f"{run} --save saved")
    assert not hasattr(load("saved").config, "quantization_config")
