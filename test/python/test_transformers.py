"""Hugging Face models, as they come, against themselves."""

import json
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers

import kerf

from harness import TINY_GPT2, TINY_LLAMA, refused, write_json
from matching import check_outputs, check_step, disturbed

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

ENCODER = {
    "hidden_size": 24,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "attention_probs_dropout_prob": 0.0,
}
LLAMA = TINY_LLAMA | {"num_hidden_layers": 2, "tie_word_embeddings": True}


def build(task, config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**config, initializer_range=0.1)
    return disturbed(getattr(transformers, f"AutoModelFor{task}").from_config(config))


def text(rows, length, padded=False):
    ids = torch.randint(1, 11, (rows, length))
    inputs = {"input_ids": ids, "labels": torch.randint(1, 11, (rows, length))}
    if padded:
        mask = torch.arange(length) < torch.linspace(2, length, rows)[:, None]
        inputs |= {"attention_mask": mask.long(), "labels": inputs["labels"].where(mask, -100)}
    return inputs


def images(rows, size):
    return {"pixel_values": torch.randn(rows, 3, size, size), "labels": torch.randint(5, (rows,))}


def ops_in(folder, op):
    return [line for line in Path(folder, "model.mlir").read_text().splitlines() if op in line]


def test_gpt2_with_labels_that_are_its_inputs():
    model = build("CausalLM", TINY_GPT2 | {"n_layer": 2, "attn_pdrop": 0.0})
    ids = text(1, 8)["input_ids"]
    kerf.export(model, {"input_ids": ids, "labels": ids}, "gpt2")
    assert len(ops_in("gpt2", "graph.attention causal")) == 2
    assert len(ops_in("gpt2", "graph.dropout")) == 5
    assert not ops_in("gpt2", "graph.reshape")
    check_step(model, text(4, 13), "gpt2", "dp=1", "tp=4", flags="--seq 13")
    refused("plan gpt2 --cluster cpu:1 --batch 2 --seq 25", "--seq cannot be 25", "1 to 24")


def test_llama_with_padding_on_either_side():
    model = build("CausalLM", LLAMA)
    kerf.export(model, text(2, 8, padded=True), "llama")
    assert [" mask " in op for op in ops_in("llama", "graph.attention causal")] == [True, True]
    inputs = text(4, 12, padded=True)
    inputs["attention_mask"][3, :3] = 0
    check_step(model, inputs, "llama", "dp=1", "tp=2,cp=2", flags="--seq 12 --padded")


def test_llama_on_the_meta_device_is_the_one_from_its_config():
    with torch.device("meta"):
        model = build("CausalLM", LLAMA)
    kerf.export(model, text(1, 2**17), "llama")
    assert [file.name for file in Path("llama").iterdir()] == ["model.mlir"]

    request = {"cluster": "h100:4", "batch": 8, "seq": 4096, "layout": "dp=2,tp=2"}
    exported = kerf.estimate("llama", **request)
    described = kerf.estimate(write_json("config.json", LLAMA), **request)
    assert exported.parameters == described.parameters
    assert exported.communication_bytes == described.communication_bytes
    assert exported.step_seconds == pytest.approx(described.step_seconds, rel=0.02)
    assert exported.peak_bytes == pytest.approx(described.peak_bytes, rel=0.02)
    for pins in ({}, {"layout": "pp=2,stages=1/1"}):
        exported, described = (
            kerf.plan(model, cluster="h100:8", batch=16, seq=4096, **pins)
            for model in ("llama", "config.json")
        )
        assert exported.layout == described.layout
        assert exported.step_seconds == pytest.approx(described.step_seconds, rel=0.02)

    # Its rotary frequencies, which no checkpoint holds, are right too.
    real = build("CausalLM", LLAMA)
    real.save_pretrained("llama")
    check_outputs(real, text(2, 9), "llama", flags="--seq 9")


def test_bert():
    model = build("MaskedLM", ENCODER | {"model_type": "bert", "vocab_size": 11})
    kerf.export(model, text(2, 8, padded=True), "bert")
    assert [" mask " in op for op in ops_in("bert", "graph.attention %")] == [True, True]
    inputs = text(4, 10, padded=True)
    check_step(model, inputs, "bert", "dp=1", "tp=2,pp=2,micro=2", flags="--seq 10")


def test_vit():
    config = {"model_type": "vit", "image_size": 12, "patch_size": 4, "num_labels": 5}
    model = build("ImageClassification", ENCODER | config)
    kerf.export(model, images(2, 12), "vit")
    assert [" mask " in op for op in ops_in("vit", "graph.attention %")] == [False, False]
    check_step(model, images(4, 12), "vit", "dp=1", "tp=2,dp=2")


def test_t5_whose_encoder_feeds_later_stages():
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 20, "num_heads": 2, "num_layers": 2}
    config = {"model_type": "t5", "vocab_size": 11, "decoder_start_token_id": 0, "dropout_rate": 0}
    model = build("Seq2SeqLM", sizes | config)

    def inputs(rows, length):
        return text(rows, length, padded=True) | {"labels": text(rows, 5, padded=True)["labels"]}

    kerf.export(model, inputs(2, 8), "t5")
    check_step(
        model, inputs(4, 21), "t5", "dp=1", "tp=2,pp=3,micro=1,stages=2/1/1", flags="--seq 21"
    )


def test_resnet_with_the_statistics_of_the_whole_batch():
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [1, 1], "num_labels": 5}
    model = build("ImageClassification", {"model_type": "resnet"} | sizes)
    kerf.export(model, images(2, 20), "resnet")
    check_step(model, images(4, 20), "resnet", "dp=1", "dp=2,tp=2")


PUBLISHED = {
    "google-bert/bert-base-uncased": ("MaskedLM", "tp=2"),
    "google/vit-base-patch16-224": ("ImageClassification", "pp=2"),
    "google-t5/t5-small": ("Seq2SeqLM", "pp=2"),
    "microsoft/resnet-50": ("ImageClassification", "tp=2"),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights(name):
    task, layout = PUBLISHED[name]
    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=["config.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(folder)
    torch.manual_seed(0)
    if task == "ImageClassification":
        inputs = {"pixel_values": images(1, 224)["pixel_values"]}
    else:
        inputs = text(2, 12, padded=True)
        inputs["input_ids"] = torch.randint(1000, 20000, (2, 12))
    # Without a batch or a sequence to follow, tracing takes a third of the time.
    kerf.export(model, inputs, "model", batch=dict.fromkeys(inputs))
    check_outputs(model, inputs, "model", layout, rows=1)
    assert (
        json.loads(Path("plan.json").read_text())["model"]["parameters"] == model.num_parameters()
    )
    # It is large, and pytest keeps its last folders.
    Path("model/model.safetensors").unlink()
