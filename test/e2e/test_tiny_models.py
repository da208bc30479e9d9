"""Small random GPT-2s and Llamas, their options, inputs and saved weights, against PyTorch."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from harness import TINY_GPT2, TINY_LLAMA, kerf, losses_of, on_cpus, write_json
from reference import Reference, Tolerances, random_ids
from tiny_models import LLAMA3_ROPE, MODELS

CASES = [
    *((name, "dp=1") for name in MODELS),
    *(
        (name, layout)
        for name in ("gpt2", "llama")
        for layout in (
            "tp=4",
            "pp=3,micro=2",
            "pp=2,micro=1,schedule=gpipe",
            "dp=2,tp=2,pp=2,micro=1",
        )
    ),
    ("gpt2", "micro=1"),
    ("gpt2", "dp=2"),
    ("gpt2", "tp=3"),
    ("gpt2-untied", "tp=2,pp=2,stages=1/2"),
    ("llama", "tp=2,scheme=auto"),
    ("llama", "dp=2,idle=1"),
    ("llama-tied", "tp=2"),
    ("llama-tied", "tp=3"),
    ("llama-tied", "dp=2,pp=2"),
    ("llama-biased", "tp=2"),
]


@pytest.mark.parametrize(("name", "layout"), CASES)
def test_training_matches(reference, name, layout):
    reference(name).check_training(on_cpus(layout))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2", "tp=4"),
        ("gpt2", "dp=2,tp=2,pp=2,micro=1"),
        ("gpt2", "tp=8,scheme=3d"),
        ("gpt2", "cp=3,zero=3"),
        ("llama", "dp=1"),
        ("llama", "tp=4,scheme=2d"),
        ("llama", "cp=2,tp=2,sp=on"),
        ("llama", "dp=2,pp=2,micro=1,zero=3"),
    ],
)
def test_logits_match(reference, name, layout):
    reference(name).check_logits(on_cpus(layout))


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_planners_own_choice_matches(reference, name):
    reference(name).check_training("--cluster cpu:4")


@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ("sgd", {"lr": 0.1}),
        ("sgd", {"lr": 0.1, "weight_decay": 0.5}),
        ("adamw", {"lr": 0.003, "weight_decay": 5.0}),
    ],
)
def test_optimizers_match(saved, tmp_path, optimizer, settings):
    inputs = {"input_ids": random_ids(53, 4, 9)}
    reference = Reference(saved("llama"), tmp_path, inputs, 4, optimizer, **settings)
    tolerances = Tolerances(update=1e-4) if optimizer == "sgd" else None
    reference.check_training(on_cpus("dp=2,tp=2"), tolerances)


@pytest.mark.parametrize("layout", ["dp=2,micro=1", "dp=4", "tp=2,pp=2,micro=1", "cp=4,micro=2"])
def test_the_loss_is_a_mean_over_the_counted_tokens_of_the_global_batch(saved, tmp_path, layout):
    ids = random_ids(11, 4, 8)
    labels = ids.clone()
    labels[0, :-1] = labels[2, :] = labels[3, 4:] = -100  # 1, 7, 0 and 3 tokens count.
    inputs = {"input_ids": ids, "labels": labels}
    Reference(saved("gpt2"), tmp_path, inputs, 4).check_training(on_cpus(layout))


@pytest.mark.parametrize(
    ("name", "layout"),
    [("gpt2", "dp=1"), ("llama", "dp=2,tp=2,pp=2"), ("gpt2", "cp=2"), ("llama", "cp=4")],
)
def test_padded_rows_match(saved, tmp_path, name, layout):
    ids = random_ids(11, 4, 12)
    mask = torch.ones_like(ids)
    mask[0, 7:] = mask[1, :3] = mask[2, 4:6] = 0
    # Neither a hidden token nor the one that a hidden token predicts is counted.
    labels = ids.masked_fill((mask == 0) | (mask.roll(1, 1) == 0), -100)
    inputs = {"input_ids": ids, "labels": labels, "attention_mask": mask}
    reference = Reference(saved(name), tmp_path, inputs, 4)
    reference.check_training(on_cpus(layout))
    reference.check_logits(on_cpus(layout))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt2", "dp=1"),
        ("llama", "dp=2,tp=2,pp=2"),
        ("gpt2", "dp=2,tp=2,pp=2,zero=1"),
        ("llama", "dp=2,cp=2,zero=3,micro=2"),
    ],
)
def test_bf16_follows_f32(saved, tmp_path, name, layout):
    # bf16 rounds by up to 2^-9, and a gradient has passed through dozens of roundings.
    tolerances = Tolerances(loss=1e-2, tensor=1e-1, update=1e-1)
    inputs = {"input_ids": random_ids(11, 8, 16)}
    reference = Reference(saved(name), tmp_path, inputs, 8, "sgd", lr=0.001)
    reference.check_training(f"{on_cpus(layout)} --dtype bf16", tolerances)


def test_bf16_in_emulated_cuda(saved, tmp_path, emulated_cuda):
    test_bf16_follows_f32(saved, tmp_path, "llama", "dp=2,cp=2,zero=3,micro=4")


def save_without_training(model, layout, flags, folder):
    save_file({"input_ids": random_ids(11, 4, 8)}, "inputs.safetensors")
    kerf(f"compile {model} --batch 4 --seq 8 {on_cpus(layout)} -o model.kerf")
    losses_of(f"model.kerf --inputs inputs.safetensors --lr 0 {flags} --save {folder}")
    return load_file(f"{folder}/model.safetensors")


def assert_identical(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert torch.equal(actual[name], tensor), name


@pytest.mark.parametrize("layout", ["tp=4", "dp=2,tp=2,zero=1", "cp=3,tp=2,zero=3"])
def test_padding_is_never_saved(saved, layout):
    weights = save_without_training(saved("gpt2"), layout, f"--weights {saved('gpt2')}", "out")
    assert_identical(weights, load_file(saved("gpt2") / "model.safetensors"))


def test_a_sharded_bf16_checkpoint_is_saved_so_that_it_loads_in_f32(saved):
    model = transformers.AutoModelForCausalLM.from_pretrained(saved("llama"), dtype=torch.bfloat16)
    model.save_pretrained("sharded", max_shard_size="40KB")
    save_without_training("sharded", "tp=2", "--weights sharded", "out")
    loaded = transformers.AutoModelForCausalLM.from_pretrained("out")
    assert loaded.dtype == torch.float32
    assert_identical(loaded.state_dict(), model.float().state_dict())


@pytest.mark.parametrize(
    ("config", "layout"),
    [(TINY_GPT2, "tp=4,scheme=2d"), (TINY_LLAMA, "dp=2,tp=2,pp=2,zero=3")],
    ids=["gpt2", "llama"],
)
def test_drawn_weights_are_those_of_transformers_under_any_layout(config, layout):
    write_json("config.json", config)
    whole = save_without_training(".", "dp=1", "--seed 7", "whole")
    assert_identical(save_without_training(".", layout, "--seed 7", "cut"), whole)

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    for name, parameter in model.named_parameters():
        assert whole[name].mean() == pytest.approx(parameter.mean().item(), abs=0.005), name
        assert whole[name].std() == pytest.approx(parameter.std().item(), rel=0.2), name


def test_the_older_spelling_of_rope_gives_the_same_model(saved, reference):
    rope = dict(LLAMA3_ROPE)
    old = {"rope_theta": int(rope.pop("rope_theta")), "rope_scaling": rope}
    rope["type"] = rope.pop("rope_type")
    write_json("config.json", TINY_LLAMA | old)
    kerf(f"compile config.json {reference('llama').flags} --cluster cpu:1 -o model.kerf")
    assert reference("llama").run("--steps 3") == pytest.approx(reference("llama").losses, rel=1e-5)
