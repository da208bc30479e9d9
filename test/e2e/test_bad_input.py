"""Bad input gets one clear error and status 2, and leaves no file behind."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import EXAMPLES, TINY_GPT2, TINY_LLAMA, example, kerf, on_cpus, refused, write_json
from tiny_models import FAMILIES

FLAGS = "--cluster cpu:4 --batch 4"


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("", "give a command"),
        ("paln", "did you mean 'plan'?"),
        ("plan", "MODEL"),
        (f"plan llama3-7b {FLAGS}", "'llama3-70b'"),
        (f"plan no/such/folder {FLAGS}", "no such file"),
        (f"plan . {FLAGS}", "neither config.json nor model.mlir"),
        ("plan gpt2 --batch 4", "--cluster"),
        ("plan gpt2 --cluster cpu:4", "--batch"),
        ("plan gpt2 --cluster cpu:4 --batch 0", "--batch"),
        ("plan gpt2 --cluster cpu:4 --batch 99999999999999999999", "--batch"),
        ("plan gpt2 --cluster h100 --batch 4", "h100:8"),
        ("plan gpt2 --cluster cpu:0 --batch 4", "number of devices"),
        ("plan gpt2 --cluster tpu9:4 --batch 4", "h100"),
        ("plan gpt2 --cluster missing.json --batch 4", "missing.json"),
        (f"plan gpt2 {FLAGS} --sq 8", "did you mean '--seq'?"),
        (f"plan gpt2 {FLAGS} --seq 1025", "1024 positions"),
        (f"plan gpt2 {FLAGS} --seq 1", "no token to predict"),
        (f"plan gpt2 {FLAGS} --dtype fp8", "f32 or bf16"),
        (f"plan gpt2 {FLAGS} --memory 40", "80GB"),
        (f"plan gpt2 {FLAGS} --network fast", "8x200Gb/s"),
        (f"plan gpt2 {FLAGS} --dropout on", "--dropout"),
        (f"plan gpt2 {FLAGS} -o no/such/plan.json", "no/such/plan.json"),
        (f"compile gpt2 {FLAGS}", "-o"),
        ("compile gpt2 -o model.kerf", "--plan"),
        (f"plan {example('mlp')} {FLAGS} --seq 8", "sequence"),
        (f"plan {example('mlp')} {FLAGS} --padded", "--padded"),
        ("run missing.kerf", "missing.kerf"),
    ],
)
def test_bad_usage(arguments, fragment):
    refused(arguments, fragment)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("command", ["plan", "estimate", "compile", "run", "verify"])
def test_help_has_an_example(command):
    assert re.search(rf"Examples?:\n  kerf {command} ", kerf(f"{command} --help").stdout)


@pytest.mark.parametrize(
    ("layout", "fragment"),
    [
        ("tp", "KEY=VALUE"),
        ("mirco=1", "did you mean 'micro'?"),
        ("tp=0", "whole number"),
        ("tp=two", "whole number"),
        ("tp=2,tp=2", "twice"),
        ("zero=4", "from 0 to 3"),
        ("ep=2", "the model has none"),
        ("scheme=4d", "unknown scheme"),
        ("schedule=gpip", "did you mean 'gpipe'?"),
        ("stages=6-6", "7/8/8/7"),
    ],
)
def test_a_malformed_layout(layout, fragment):
    refused(f"plan gpt2 {FLAGS} --layout {layout}", fragment)


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (TINY_GPT2, {"model_type": "mamba"}),
        (TINY_GPT2, {"model_type": None}),
        (TINY_GPT2, {"n_embd": 50}),
        (TINY_GPT2, {"n_embd": "48"}),
        (TINY_GPT2, {"n_layer": 0}),
        (TINY_GPT2, {"n_layer": 2.5}),
        (TINY_GPT2, {"hidden_size": 96}),
        (TINY_GPT2, {"vocab_size": 10**30}),
        (TINY_GPT2, {"activation_function": "mish"}),
        (TINY_GPT2, {"scale_attn_by_inverse_layer_idx": True}),
        (TINY_GPT2, {"add_cross_attention": True}),
        (TINY_GPT2, {"pruned_heads": {"0": [1]}}),
        (TINY_GPT2, {"architectures": ["GPT2ForSequenceClassification"]}),
        (TINY_LLAMA, {"hidden_size": None}),
        (TINY_LLAMA, {"num_key_value_heads": 3}),
        (TINY_LLAMA, {"head_dim": 7}),
        (TINY_LLAMA, {"pad_token_id": 53}),
        (TINY_LLAMA, {"tie_word_embeddings": "false"}),
        (TINY_LLAMA, {"rope_scaling": {"type": "longrope", "short_factor": [1]}}),
        (TINY_LLAMA, {"rope_scaling": {"rope_type": "llama3", "factor": 4}}),
        (TINY_LLAMA, {"rope_scaling": {"factor": 4}}),
        (TINY_LLAMA, {"rope_parameters": {"rope_type": "proportional"}}),
        (TINY_LLAMA, {"rope_interleaved": True}),
        (TINY_LLAMA, {"partial_rotary_factor": 0.5}),
        (TINY_LLAMA, {"is_causal": False}),
        (TINY_LLAMA, {"sliding_window": 16}),
        (TINY_LLAMA, {"final_logit_softcapping": 30.0}),
        (FAMILIES["mistral"], {"sliding_window": 0}),
        (FAMILIES["mistral"], {"attention_bias": True}),
        (FAMILIES["qwen2"], {"layer_types": ["full_attention"]}),
        (FAMILIES["qwen2"], {"layer_types": ["full_attention", "linear_attention"]}),
        (FAMILIES["qwen3"], {"layer_types": ["full_attention", "sliding_attention"]}),
        (FAMILIES["gemma2"], {"use_bidirectional_attention": True}),
        (FAMILIES["gemma2"], {"attn_logit_softcapping": -1}),
        (FAMILIES["gpt_neox"], {"rope_theta": 10000}),
        (FAMILIES["opt"], {"layerdrop": 0.1}),
    ],
    ids=lambda value: value["model_type"] if len(value) > 1 else str(value),
)
def test_a_config_key_is_refused_by_name(base, change):
    write_json("config.json", base | change)
    refused(f"plan config.json {FLAGS}", "config.json", *change)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bert", "hidden_size": 768},
        {"hidden_size": 768},
        TINY_LLAMA | {"architectures": ["LlamaForSequenceClassification"]},
    ],
)
def test_another_kind_of_model_is_sent_to_export(config):
    refused(f"plan {write_json('config.json', config)} {FLAGS}", "kerf.export")


def test_keys_that_change_nothing_are_accepted():
    extras = {"sliding_window": None, "num_beams": 4, "_name_or_path": "x", "eos_token_id": [1, 2]}
    Path("config.json").write_text(json.dumps(TINY_LLAMA | extras), encoding="utf-8-sig")
    assert kerf(f"plan config.json {FLAGS}").stderr == ""


@pytest.mark.parametrize(
    "content",
    [b"", b'{"a": ', b"[1]", b"\x80\x00", b"[" * 10**6, b'{"a": 1, "a": 2}', b'{"a": 1e999}'],
    ids=["empty", "cut", "list", "binary", "deep", "repeated", "huge"],
)
def test_a_file_that_is_not_a_json_object(content):
    Path("bad.json").write_bytes(content)
    refused(f"plan bad.json {FLAGS}", "bad.json")
    refused("plan gpt2 --cluster bad.json --batch 4", "bad.json")
    refused("compile gpt2 --plan bad.json -o model.kerf", "bad.json")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("graph.gelu", "graph.gleu"),
        ("graph.gelu %sum1", "graph.gelu %nothing"),
        ('"bi,ih->bh"', '"bi,hi->bh"'),
        ('"bi,ih->bh"', '"bi,ih"'),
        ('"b2" constant', '"b1" constant'),
        ("reduce mean", "reduce median"),
    ],
)
def test_a_malformed_model_is_refused_with_its_line(before, after):
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("bad.mlir").write_text(text.replace(before, after))
    line = text[: text.index(before)].count("\n") + 1
    refused(f"plan bad.mlir {FLAGS}", f"bad.mlir:{line}:")


@pytest.mark.parametrize("text", ["", "func.func @main() {", "func.func @main() { return }"])
def test_a_model_with_nothing_to_compute(text):
    Path("bad.mlir").write_text(text)
    refused(f"plan bad.mlir {FLAGS}", "bad.mlir")


@pytest.fixture(scope="module")
def plan():
    return kerf(f"plan tiny-llama {FLAGS} --layout tp=2,pp=2 --json").stdout


class TestPlanFiles:
    @pytest.mark.parametrize(
        ("change", "fragment"),
        [
            ({"format": "other"}, "kerf-plan"),
            ({"version": 2}, "newer Kerf"),
            ({"layout": None}, '"layout" is missing'),
            ({"layout": {"tp": -1}}, "tp=-1"),
            ({"layout": {"tp": 16}}, "tp"),
            ({"request": {"batch": "4"}}, "request.batch"),
            ({"cluster": "cpu:4"}, "an object"),
            ({"parameters": {"x": {"shape": "wide"}}}, "shape"),
        ],
    )
    def test_malformed(self, plan, change, fragment):
        write_json("plan.json", json.loads(plan) | change)
        refused("compile tiny-llama --plan plan.json -o model.kerf", "plan.json", fragment)
        assert not Path("model.kerf").exists()

    @pytest.mark.parametrize(
        "flag",
        ["--batch 8", "--seq 4", "--dtype bf16", "--padded", "--layout tp=4", "--cluster cpu:8"],
    )
    def test_contradicted(self, plan, flag):
        Path("plan.json").write_text(plan)
        refused(
            f"compile tiny-llama --plan plan.json {flag} -o m.kerf", flag.split()[0], "contradicts"
        )

    def test_for_another_model(self, plan):
        Path("plan.json").write_text(plan)
        write_json("config.json", TINY_LLAMA)
        refused("compile . --plan plan.json -o m.kerf", "another model", "[256, 128]", "[53, 64]")

    def test_not_overwritten(self, plan):
        Path("plan.json").write_text(plan)
        refused("compile tiny-llama --plan plan.json -o ./plan.json", "overwrite")


IDS = np.zeros((4, 8), np.int64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    save_file({"input_ids": IDS}, folder / "good.safetensors")
    kerf(f"compile tiny-llama --batch 4 --seq 8 {on_cpus('tp=2')} -o {folder}/m.kerf")
    kerf(f"run {folder}/m.kerf --inputs {folder}/good.safetensors --save {folder}")
    return folder


class TestRuns:
    """On two ranks, which must not each report the fault."""

    @pytest.mark.parametrize(
        ("inputs", "fragment"),
        [
            ({"input_ids": IDS + 256}, "256"),
            ({"input_ids": IDS - 100}, "-100"),
            ({"input_ids": IDS, "labels": IDS + 256}, "labels"),
            ({"input_ids": IDS.astype(np.float32)}, "F32"),
            ({"input_ids": IDS.reshape(8, 4)}, "[8, 4]"),
            ({"tokens": IDS}, "input_ids"),
            ({"input_ids": IDS, "attention_mask": IDS * 0}, "--padded"),
        ],
    )
    def test_bad_inputs(self, folder, inputs, fragment):
        save_file(inputs, "bad.safetensors")
        refused(f"run {folder}/m.kerf --inputs bad.safetensors", "bad.safetensors", fragment)

    def test_bad_weights(self, folder):
        run = f"run {folder}/m.kerf --inputs {folder}/good.safetensors --weights bad.safetensors"
        weights = load_file(folder / "model.safetensors")
        save_file(weights | {"model.norm.weight": np.ones(3, np.float32)}, "bad.safetensors")
        refused(run, "model.norm.weight", "[3]", "[128]")
        del weights["lm_head.weight"]
        save_file(weights, "bad.safetensors")
        refused(run, "lm_head.weight")
        Path("bad.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])
        refused(run, "bad.safetensors")

    def test_a_damaged_executable(self, folder):
        Path("cut.kerf").write_bytes((folder / "m.kerf").read_bytes()[:-100])
        refused(f"run cut.kerf --inputs {folder}/good.safetensors", "cut.kerf")
