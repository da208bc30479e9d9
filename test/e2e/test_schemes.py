"""Every way to cut a model, alone and mixed: three steps of GPT-2 and Llama against PyTorch.

GPT-2 has a tied head, 11 words and 6 heads. Llama has 53 words, and 2 key heads for its 8.
"""

import json
from pathlib import Path

import pytest

from harness import TINY_LLAMA, commands_of, on_cpus, pins_of
from reference import Reference, random_ids, save_random_model

EACH_MODEL = [
    "tp=4,scheme=2d",
    "tp=8,scheme=2.5d,depth=2",
    "tp=8,scheme=3d",
    "tp=4,sp=on",
    "cp=2",
    "dp=2,zero=1,micro=1,recompute=selective",
    "dp=2,zero=2,micro=1,recompute=full",
    "dp=4,zero=3",
    "pp=2,micro=1,schedule=interleaved,chunks=2",
    "pp=3,micro=1,schedule=zero-bubble,stages=1/3/1",
    "dp=2,pp=2,tp=4,scheme=2d,micro=1",
    "dp=2,tp=4,pp=4,micro=1",
]
MIXTURES = [
    ("deep-gpt2", "dp=4,replicas=2,zero=3,recompute=full,kept=2"),
    ("deep-llama", "dp=4,replicas=2,zero=1,cp=2,order=pp/cp/tp/dp"),
    # Fewer micro-batches than stages.
    ("deep-gpt2", "pp=4,micro=2,schedule=zero-bubble,recompute=full"),
    ("deep-llama", "pp=2,micro=4,schedule=interleaved,chunks=2,recompute=selective,kept=1"),
    # The tied table lies in two stages' buckets.
    ("deep-gpt2", "dp=2,pp=2,micro=1,zero=3,schedule=interleaved,chunks=2"),
    ("deep-gpt2", "cp=3,pp=2,micro=1,zero=2,schedule=gpipe,stages=4/1"),
    ("llama-tied", "dp=2,tp=2,sp=on,pp=2,micro=1,zero=1,schedule=zero-bubble"),
    ("gpt2", "dp=2,tp=2,pp=2,micro=1,zero=2,order=tp/dp/cp/pp"),
    ("deep-llama", "cp=2,tp=2,sp=on,zero=3,micro=2,recompute=selective"),
    ("deep-gpt2", "cp=2,tp=4,scheme=2d,zero=2,recompute=selective"),
    ("llama-biased", "tp=8,scheme=3d,recompute=full,micro=2"),
    ("llama-tied", "tp=9,scheme=2d"),
]


@pytest.mark.parametrize(
    ("name", "layout"),
    [*((name, layout) for name in ("deep-gpt2", "deep-llama") for layout in EACH_MODEL), *MIXTURES],
)
def test_training_matches(reference, name, layout):
    reference(name).check_training(on_cpus(layout))
    planned = json.loads(Path("plan.json").read_text())["layout"]
    assert {key: str(planned[key]) for key in pins_of(layout)} == pins_of(layout)


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    """A Llama whose GEMMs can be cut into aligned pieces."""
    sizes = {"num_hidden_layers": 2, "intermediate_size": 64, "vocab_size": 64}
    model = save_random_model(tmp_path_factory.mktemp("aligned"), TINY_LLAMA | sizes)
    inputs = {"input_ids": random_ids(64, 4, 32)}
    return Reference(model, tmp_path_factory.mktemp("inputs"), inputs, batch=4)


def check_in_pieces(aligned, layout):
    aligned.check_training(on_cpus(layout))
    rows = 32 * int(pins_of(layout)["micro"])
    gemms = [gemm["m"] for kind, gemm in commands_of("model.kerf") if kind == "gemm"]
    assert rows // int(pins_of(layout)["overlap"]) in gemms


@pytest.mark.parametrize(
    "layout",
    [
        "tp=2,micro=2,overlap=4,zero=3,dp=2",
        "tp=4,sp=on,micro=1,overlap=2,recompute=selective",
        "tp=2,sp=on,micro=1,overlap=4,pp=2,schedule=zero-bubble",
    ],
)
def test_collectives_in_pieces_match(aligned, layout):
    check_in_pieces(aligned, layout)


def test_pieces_and_early_messages_in_emulated_cuda(aligned, emulated_cuda):
    check_in_pieces(aligned, "tp=4,sp=on,micro=1,overlap=2,pp=2,schedule=gpipe")


def test_training_in_emulated_cuda(reference, emulated_cuda):
    reference("gpt2").check_training(on_cpus("dp=2,tp=2,pp=2,micro=1,zero=1"))
