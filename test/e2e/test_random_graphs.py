"""Random graphs, on random meshes under random strategies, equal the one-device program."""

import math
import os
import random

import pytest

from graph_check import check
from harness import as_pins
from op_cases import random_graph, random_image_graph

SEEDS = range(int(os.environ.get("KERF_RANDOM_GRAPHS", "12")))
MOST_RANKS = 12
TENSOR_AXES = [
    {"tp": 1},
    *({"tp": tp, "scheme": scheme} for tp in (2, 3, 4, 6) for scheme in ("1d", "auto")),
    *({"tp": tp, "sp": "on"} for tp in (2, 3, 4)),
    *({"tp": tp, "scheme": "2d"} for tp in (4, 4, 9)),
    *({"tp": tp, "scheme": "2.5d"} for tp in (8, 12)),
    *[{"tp": 8, "scheme": "3d"}] * 3,
]
MESHES = [{"x": 3}, {"x": 2, "y": 2}, {"x": 2, "y": 3}, {"x": 4, "y": 2}, {"x": 2, "y": 2, "z": 2}]


def check_around(graph, rng, layout, mixes_rows=False, modes=("train",) * 4 + ("forward",)):
    """Adds every other layout key at random."""
    layout = dict(layout)
    for axis in rng.sample(["dp", "cp", "pp"], 3):
        used = math.prod(layout.get(key, 1) for key in ("tp", "dp", "cp", "pp"))
        layout[axis] = rng.choice([n for n in (1, 2, 2, 3) if n * used <= MOST_RANKS])
    if layout["dp"] == 2 and rng.random() < 0.3 and layout["tp"] * layout["cp"] * layout["pp"] <= 3:
        layout |= {"dp": 4, "replicas": 2, "zero": rng.randint(1, 3)}
    rows = graph.batch // layout["dp"]
    layout = {
        "micro": rng.choice([n for n in (1, 2, 3, 4, 6) if rows % n == 0]),
        "zero": rng.randint(0, 3),
        "recompute": rng.choice(["none", "selective", "full"]),
        "schedule": rng.choice(["1f1b", "gpipe", "interleaved", "zero-bubble"]),
    } | layout
    if mixes_rows:
        layout["micro"] = rows
    devices = math.prod(layout[key] for key in ("tp", "dp", "cp", "pp"))
    mode = rng.choice(modes)
    layout["overlap"] = rng.choice([0, 1, 2, 3])
    check(graph, devices, as_pins(layout), mode, dropout="config")


@pytest.mark.parametrize("seed", SEEDS)
def test_under_a_random_layout(seed):
    rng = random.Random(-seed)
    check_around(random_graph(seed, batch=12), rng, rng.choice(TENSOR_AXES))


@pytest.mark.parametrize("seed", SEEDS)
def test_with_random_pins(seed):
    rng = random.Random(-seed)
    mesh = rng.choice(MESHES)
    check_around(random_graph(seed, 12, mesh), rng, {"tp": math.prod(mesh.values())})


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_images_under_a_random_layout(seed):
    rng = random.Random(-seed)
    normalises = seed % 2 == 1
    graph = random_image_graph(seed, 12, normalises)
    check_around(graph, rng, rng.choice(TENSOR_AXES), normalises, ["train"])
