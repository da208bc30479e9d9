"""The cost model foresees joins, chunks, overlap and reuse by rules of its own. These hold it to
the passes at lengths that would take too long to run."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from harness import TINY_GPT2, TINY_LLAMA, as_pins, kerf, write_json


def draw_config(rng):
    width, words = rng.choice([64, 128, 256]), rng.choice([211, 1024, 5003])
    if rng.random() < 0.3:
        sizes = {"n_embd": width, "n_head": 8, "n_layer": 4, "n_positions": 2048}
        return TINY_GPT2 | sizes | {"vocab_size": words}
    return TINY_LLAMA | {
        "model_type": rng.choice(["llama", "qwen2", "qwen3", "gemma2"]),
        "hidden_size": width,
        "intermediate_size": rng.choice([176, 4 * width]),
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": rng.choice([2, 8]),
        "head_dim": 16,
        "max_position_embeddings": 2048,
        "vocab_size": words,
    }


def draw_layout(rng):
    sizes = {"dp": [1, 2], "tp": [1, 2, 3, 4], "pp": [1, 2], "cp": [1, 1, 2], "micro": [1, 2]}
    layout = {key: rng.choice(values) for key, values in sizes.items()}
    layout["recompute"] = rng.choice(["none", "selective", "full"])
    if layout["dp"] > 1:
        layout["zero"] = rng.randrange(4)
    if layout["tp"] > 1:
        layout |= {"sp": rng.choice(["on", "off"]), "overlap": rng.choice([0, 1, 2, 4])}
    if layout["pp"] > 1:
        layout["schedule"] = rng.choice(["1f1b", "gpipe", "interleaved", "zero-bubble"])
    return layout


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERF_RANDOM_GRAPHS", "24"))))
def test_no_arena_exceeds_its_plan(seed):
    rng = random.Random(seed)
    model, layout = write_json("config.json", draw_config(rng)), draw_layout(rng)
    devices = layout["dp"] * layout["tp"] * layout["pp"] * layout["cp"]
    kerf(
        f"estimate {model} --cluster cpu:{devices} --layout {as_pins(layout)} -o plan.json "
        f"--batch {rng.choice([4, 8])} --seq {rng.choice([100, 1030, 2048])} "
        f"--dtype {rng.choice(['f32', 'bf16'])} {rng.choice(['', '--padded'])}"
    )
    plan = json.loads(Path("plan.json").read_text())
    program = kerf(f"compile {model} --plan plan.json --stop-after lower").stdout
    arena = max(map(int, re.findall(r"dist.stage .*exec.bytes = (\d+)", program)))
    assert arena <= plan["peak_bytes"] - plan["memory"]["reserved_bytes"]
