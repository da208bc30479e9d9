"""With many rows, the head and its loss take them a chunk at a time."""

import functools
import re

import numpy as np
import pytest

from harness import (
    TINY_GPT2,
    TINY_LLAMA,
    arena_bytes,
    kerf,
    kerf_json,
    on_cpus,
    steps_of,
    write_json,
)
from reference import Reference, random_ids, save_random_model

WORDS, ROWS, LENGTH = 211, 8, 290
NARROW = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16, "vocab_size": WORDS}
LLAMA = TINY_LLAMA | NARROW | {"intermediate_size": 12, "max_position_embeddings": LENGTH}
CONFIGS = {
    "llama": LLAMA,
    # Its logits go through tanh.
    "gemma2": LLAMA | {"model_type": "gemma2", "head_dim": 8, "final_logit_softcapping": 3.0},
    "gpt2": TINY_GPT2
    | {"n_layer": 2, "n_head": 2, "n_embd": 16, "vocab_size": WORDS, "n_positions": LENGTH},
}


@pytest.fixture(scope="module")
def long_reference(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = save_random_model(tmp_path_factory.mktemp(name), CONFIGS[name])
        ids = random_ids(WORDS, ROWS, LENGTH)
        # The chunks have different numbers of labels.
        labels = ids.clone()
        labels[:3, 40:] = -100
        inputs = {"input_ids": ids, "labels": labels}
        return Reference(folder, tmp_path_factory.mktemp("inputs"), inputs, batch=ROWS)

    return make


def chunk_calls(reference):
    program = kerf(f"compile {reference.folder} --plan plan.json --stop-after partition").stdout
    return len(re.findall(r"call @\w+_backward_rows", program))


@pytest.mark.parametrize(
    ("name", "layout", "chunks"),
    [
        ("llama", "micro=8", 4),
        ("gemma2", "micro=8", 4),
        ("llama", "tp=3,sp=off,micro=4", 2),
        ("llama", "dp=2,zero=3,tp=2,sp=on,micro=4,recompute=full", 2),
        ("gpt2", "pp=2,micro=4,schedule=zero-bubble", 2),
        ("gpt2", "cp=2,micro=8,zero=2", 2),
    ],
)
def test_training_matches(long_reference, name, layout, chunks):
    reference = long_reference(name)
    reference.check_training(on_cpus(layout))
    assert chunk_calls(reference) == chunks


@pytest.mark.parametrize("layout", ["micro=8", "dp=2,zero=3,micro=4"])
def test_evaluation_gives_the_loss_that_training_does(layout):
    config = write_json("config.json", LLAMA)
    kerf(f"compile {config} --batch {ROWS} --seq {LENGTH} {on_cpus(layout)} -o model.kerf")
    np.save("tokens.npy", random_ids(WORDS, ROWS, LENGTH).numpy().reshape(-1))
    flags = "--data tokens.npy --eval-data tokens.npy --steps 1 --lr 0"
    (step,) = steps_of(f"model.kerf {flags}")
    assert step["eval_loss"] == pytest.approx(step["loss"], rel=1e-6)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("layout", ["micro=16", "tp=3,micro=16"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_arena_is_smaller_than_the_logits(name, layout, dtype):
    config = write_json("config.json", CONFIGS[name] | {"vocab_size": 8192})
    flags = f"{config} --batch 16 --seq 256 --dtype {dtype} {on_cpus(layout)}"
    plan = kerf_json(f"compile {flags} -o model.kerf")
    predicted = plan["peak_bytes"] - plan["memory"]["reserved_bytes"]
    assert arena_bytes("model.kerf") <= predicted < 16 * 256 * 8192 * 4 / 3
