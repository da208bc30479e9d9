"""Mixtures of experts against PyTorch, whole and cut, and what their plans say."""

import functools
import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from graphs import assert_tensors_close
from harness import (
    TINY_LLAMA,
    kerf,
    kerf_json,
    on_cpus,
    refused,
    run_as_planned,
    steps_of,
    write_json,
)
from reference import Reference, random_ids, save_random_model

SIZES = TINY_LLAMA | {"hidden_size": 32, "intermediate_size": 20, "num_hidden_layers": 2}
MIXTRAL = SIZES | {"model_type": "mixtral", "num_local_experts": 4, "sliding_window": 7}
QWEN = SIZES | {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 3,
    "mlp_only_layers": [1],
    "num_experts": 12,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 12,
    "head_dim": 6,
}
DEEPSEEK = SIZES | {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 12,
    "kv_lora_rank": 8,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "n_shared_experts": 2,
    "moe_intermediate_size": 12,
    "rms_norm_eps": 1e-3,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 4.0,
        "mscale": 1.0,
        "mscale_all_dim": 0.7,
        "original_max_position_embeddings": 16,
    },
}
CONFIGS = {
    "mixtral": MIXTRAL,
    "qwen": QWEN,
    "deepseek": DEEPSEEK,
    # Its bias sends every token to expert 0.
    "lopsided": DEEPSEEK
    | {
        "num_hidden_layers": 2,
        "num_experts_per_tok": 1,
        "norm_topk_prob": False,
        "q_lora_rank": None,
        "rope_interleave": False,
        "attention_bias": True,
    },
}


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = save_random_model(tmp_path_factory.mktemp(name), CONFIGS[name])
        weights = load_file(folder / "model.safetensors")
        for key, bias in weights.items():
            if key.endswith("e_score_correction_bias"):
                bias += 0.1 * torch.randn_like(bias)
                bias[0] += 10 * (name == "lopsided")
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        inputs = {"input_ids": random_ids(SIZES["vocab_size"], 10, 17)}
        return Reference(folder, tmp_path_factory.mktemp("inputs"), inputs, batch=4)

    return make


def check_training(reference, flags):
    reference.check_steps(flags, run_flags="--gradients gradients.safetensors")
    # Loading joins the experts' tensors, as transformers holds them in memory.
    shutil.move("gradients.safetensors", "saved/model.safetensors")
    joined = transformers.AutoModelForCausalLM.from_pretrained("saved")
    gradients = {name: tensor.detach() for name, tensor in joined.named_parameters()}
    assert_tensors_close(gradients, reference.last_gradients, 1e-4)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, "dp=1") for name in CONFIGS),
        ("mixtral", "dp=2,ep=2,tp=2,micro=1"),
        ("mixtral", "dp=2,ep=2,cp=2,zero=2,recompute=selective"),
        ("mixtral", "tp=3,sp=on"),
        ("qwen", "dp=2,ep=2,pp=2,micro=1,schedule=zero-bubble"),
        ("qwen", "dp=2,ep=2,tp=2,sp=on,recompute=full"),
        ("deepseek", "dp=4,ep=2,zero=3"),
        ("deepseek", "dp=2,ep=2,pp=2,micro=1,zero=1"),
    ],
)
def test_training_matches(mixture, name, layout):
    check_training(mixture(name), on_cpus(layout))


def test_training_in_emulated_cuda(mixture, emulated_cuda):
    check_training(mixture("mixtral"), on_cpus("dp=2,ep=2"))


def test_logits_match(mixture):
    mixture("deepseek").check_logits(on_cpus("dp=2,ep=2,micro=1"))


def test_a_capacity_that_holds_changes_nothing_but_the_buffers(mixture):
    reference, flags = mixture("qwen"), on_cpus("dp=4,ep=4")
    check_training(reference, f"{flags} --capacity 2.1")
    plan = json.loads(Path("plan.json").read_text())
    worst = kerf_json(f"plan {reference.folder} {reference.flags} {flags}")
    assert (plan["request"]["capacity"], worst["request"]["capacity"]) == (2.1, None)
    assert plan["imbalance"] == worst["imbalance"] == 1
    assert plan["peak_bytes"] < worst["peak_bytes"]
    assert plan["communication_bytes"] < worst["communication_bytes"]
    refused(f"compile {reference.folder} --plan plan.json --capacity 3 -o x.kerf", "--capacity")


def test_an_overflow_stops_the_run_and_names_a_capacity_that_works(mixture):
    reference, flags = mixture("lopsided"), on_cpus("dp=2,ep=2")
    kerf(f"compile {reference.folder} {reference.flags} {flags} --capacity 1.25 -o model.kerf")
    result = kerf(f"run model.kerf {reference.files} --save saved", status=1)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert "overflowed" in result.stderr
    assert "need --capacity 2;" in result.stderr
    assert not Path("saved/model.safetensors").exists()
    reference.check_steps(f"{flags} --capacity 2")


ROWS = """
func.func @main() {
  %x = graph.input "x" batch 0 : tensor<8x6xf32>
  %choices = graph.input "choices" batch 0 : tensor<8x2xi32>
  %w = graph.parameter "w" normal(1.0) : tensor<4x5x6xf32>
  %y = graph.expert_linear %x, %w, %choices
      : (tensor<8x6xf32>, tensor<4x5x6xf32>, tensor<8x2xi32>) -> tensor<8x2x5xf32>
  %p = graph.softmax %y : (tensor<8x2x5xf32>) -> tensor<8x2x5xf32>
  %v = graph.parameter "v" normal(1.0) : tensor<4x3x5xf32>
  %t = graph.tanh %v : tensor<4x3x5xf32>
  %z = graph.expert_linear %p, %t, %choices
      : (tensor<8x2x5xf32>, tensor<4x3x5xf32>, tensor<8x2xi32>) -> tensor<8x3xf32>
  %square = graph.mul %z, %z : tensor<8x3xf32>
  %loss = graph.reduce mean "bo->" %square : (tensor<8x3xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
"""


def test_a_handwritten_mixture_that_unsorts_and_computes_its_weights():
    torch.manual_seed(0)
    x, choices = torch.randn(8, 6), torch.rand(8, 4).argsort()[:, :2].contiguous()
    weights = {"w": torch.randn(4, 5, 6), "v": torch.randn(4, 3, 5)}
    save_file({"x": x, "choices": choices}, "inputs.safetensors")
    save_file(weights, "weights.safetensors")
    w, v = (weight.requires_grad_() for weight in weights.values())
    p = torch.einsum("bi,bkoi->bko", x, w[choices]).softmax(-1)
    loss = torch.einsum("bki,bkoi->bo", p, v.tanh()[choices]).square().mean()
    loss.backward()

    Path("rows.mlir").write_text(ROWS)
    kerf(f"plan rows.mlir {on_cpus('dp=2,ep=2,micro=2,zero=2')} -o plan.json")
    kerf("compile rows.mlir --plan plan.json -o model.kerf")
    files = "--inputs inputs.safetensors --weights weights.safetensors"
    assert run_as_planned(f"{files} --gradients g.safetensors") == pytest.approx([loss.item()])
    assert_tensors_close(load_file("g.safetensors"), {"w": w.grad, "v": v.grad}, 1e-4)


def test_only_the_routed_tokens_travel():
    Path("rows.mlir").write_text(ROWS)
    kerf(f"compile rows.mlir {on_cpus('dp=2,ep=2')} --mode forward -o model.kerf")

    def sent_bytes(first_half, second_half):
        choices = torch.tensor([first_half] * 4 + [second_half] * 4)
        save_file({"x": torch.ones(8, 6), "choices": choices}, "inputs.safetensors")
        return steps_of("model.kerf --inputs inputs.safetensors")[0]["sent_bytes"]

    at_home, away = sent_bytes([0, 1], [2, 3]), sent_bytes([2, 3], [0, 1])
    # A rank's 8 choices go out with 6 and with 5 floats, and as many return with 5 and with 3.
    assert away - at_home == 8 * 4 * (6 + 5 + 5 + 3)


def test_verify_draws_each_experts_tensors():
    config = write_json("config.json", MIXTRAL)
    verdict = kerf_json(f"verify {config} --batch 2 --seq 9 {on_cpus('dp=2,ep=2')}")
    assert verdict["equal"]
    assert "model.layers.1.block_sparse_moe.experts.3.w2.weight" in verdict["relative_errors"]


LARGE = {
    "model_type": "mixtral",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
}


def test_time_follows_the_routed_tokens_and_ep_splits_the_experts():
    def estimate(layout, **changes):
        config = write_json("config.json", LARGE | changes)
        flags = f"--cluster h100:8 --batch 32 --seq 4096 --layout dp=8,micro=4,{layout}"
        return kerf_json(f"estimate {config} {flags}")

    few, many = estimate("ep=1"), estimate("ep=1", num_local_experts=16)
    assert many["model"]["step_flops"] == pytest.approx(few["model"]["step_flops"], rel=1e-3)
    split = estimate("ep=8")
    assert split["model"] == few["model"]
    # Its buffers hold four times the tokens, and that takes no time.
    assert split["time"]["compute_seconds"] < few["time"]["compute_seconds"]
    assert split["step_seconds"] == pytest.approx(
        estimate("ep=8 --capacity 1")["step_seconds"], rel=0.01
    )
    experts = 4 * 8 * 3 * 4096 * 14336
    assert few["memory"]["weight_bytes"] - split["memory"]["weight_bytes"] == 2 * experts * 7 // 8


def test_the_search_finds_the_best_ep():
    config = write_json("config.json", LARGE)
    flags = f"plan {config} --cluster h100:8 --batch 8 --seq 1024 --capacity 1.25 --top 1"
    best = kerf_json(f"{flags} --layout tp=1,pp=1")
    pinned = [kerf_json(f"{flags} --layout tp=1,pp=1,ep={ep}") for ep in (1, 2, 4, 8)]
    assert best["layout"]["ep"] > 1
    assert best["step_seconds"] == min(plan["step_seconds"] for plan in pinned)


@pytest.mark.parametrize(
    ("change", "flags", "fragment"),
    [
        ({"output_router_logits": True}, "", "auxiliary loss"),
        ({"router_jitter_noise": 0.1}, "", "router_jitter_noise"),
        ({"num_experts_per_tok": 5}, "", "num_experts_per_tok"),
        ({"num_experts": 8}, "", "means the same"),
        (DEEPSEEK | {"num_local_experts": None, "n_group": 5}, "", "n_group"),
        (DEEPSEEK | {"num_local_experts": None, "scoring_func": "softmax"}, "", "scoring_func"),
        ({}, "--layout ep=3", "try ep=2 or ep=4"),
        ({}, "--layout dp=2,ep=4", "dp=2"),
        ({}, "--layout tp=4,ep=2", "room for 1"),
        ({}, "--layout tp=4,scheme=2d", "scheme=1d"),
        ({}, "--capacity 0.5", "--capacity"),
        ({}, "--capacity nan", "--capacity"),
    ],
)
def test_bad_input(change, flags, fragment):
    config = write_json("config.json", MIXTRAL | change)
    refused(f"plan {config} --cluster cpu:4 --batch 4 --seq 8 {flags}", fragment)
