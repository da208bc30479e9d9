"""Published checkpoints against PyTorch. Without a way to download one, it is skipped."""

import huggingface_hub
import pytest
import torch
import transformers

from harness import on_cpus
from reference import Reference

MODELS = {"openai-community/gpt2": "tp=2", "HuggingFaceTB/SmolLM2-135M-Instruct": "tp=3"}
TEXT = (
    "A kerf is the slot that a saw leaves in wood. Its width depends on the blade, on the set of "
    "the teeth and on how much the blade wobbles, and a careful joiner allows for it when marking "
    "out a board. Ten cuts can turn a finger's width of good timber into dust, so the order of the "
    "cuts is worth a little thought before the first one is made. The same is true of a model that "
    "is too large for one machine: every cut has its price, and some cost far less than others."
)


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    try:
        folder = huggingface_hub.snapshot_download(
            request.param, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]
        )
    except OSError as error:
        pytest.skip(f"cannot download {request.param}: {type(error).__name__}")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    ids = torch.tensor(tokenizer(TEXT).input_ids[:96]).view(6, 16)
    scratch = tmp_path_factory.mktemp("inputs")
    # Against f64, GPT-2's gradients are off by 9e-5 in PyTorch and by 2e-4 in Kerf.
    reference = Reference(folder, scratch, {"input_ids": ids}, batch=2, noise=2e-4, lr=1e-4)
    return reference, MODELS[request.param]


@pytest.mark.parametrize("layout", ["dp=1", "dp=2", "tp", "pp=2,micro=1", "planned"])
def test_logits_and_three_steps_match(model, layout):
    reference, tensor_parallel = model
    if layout == "planned":
        flags = "--cluster cpu:4"
    else:
        flags = on_cpus(tensor_parallel if layout == "tp" else layout)
    reference.check_logits(flags)
    reference.check_steps(flags)
