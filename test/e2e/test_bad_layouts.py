"""A layout that cannot be is refused with the reason, and with the nearest that can."""

import re
from pathlib import Path

import pytest

from harness import EXAMPLES, as_pins, example, kerf, pins_of, refused

# It has four layers.
MODEL = "tiny-llama --batch 12 --seq 8"


@pytest.mark.parametrize(
    ("layout", "reason", "advice"),
    [
        ("scheme=2d,tp=8", "a square tp, not 8", "tp=4, tp=9, scheme=2.5d,depth=2 or scheme=3d"),
        ("scheme=3d,tp=9", "a tp that is a cube", "tp=8, tp=27 or scheme=2d"),
        ("scheme=2.5d,tp=6", "a tp that a square divides", "tp=4, tp=8 or scheme=1d"),
        ("depth=2,tp=12", "a tp of 2 times a square", "tp=8, tp=18 or scheme=2.5d,depth=3"),
        ("dp=5", "does not divide the batch of 12", "dp=4 or dp=6"),
        ("dp=2,micro=4", "does not divide the 6 rows", "micro=3 or micro=6"),
        ("pp=6", "needs a layer for each stage", "pp=4"),
        ("cp=9", "only 8 positions", "cp=8"),
        ("pp=2,chunks=3", "but the model has 4", "chunks=2"),
        ("pp=1,chunks=2", "interleaves stages", "pp=2, or chunks=1"),
        ("dp=6,zero=1,replicas=4", "does not divide dp=6", "replicas=3 or replicas=6"),
        ("dp=4,zero=0,replicas=2", "but zero=0", "zero=3"),
        ("recompute=none,kept=1", "but recompute=none", "recompute=full"),
    ],
)
def test_each_piece_of_advice_works(layout, reason, advice):
    refused(f"plan {MODEL} --cluster cpu:1080 --layout {layout}", reason, f"try {advice}")
    for change in re.split(r",? or |, ", advice):
        pins = pins_of(layout) | pins_of(change)
        if change.startswith("scheme") and "depth" not in change:
            pins.pop("depth", None)
        [devices] = [int(pins[axis]) for axis in ("dp", "tp", "pp", "cp") if axis in pins] or [1]
        kerf(f"estimate {MODEL} --cluster cpu:{devices} --layout {as_pins(pins)}")


@pytest.mark.parametrize(
    ("layout", "fragments"),
    [
        ("scheme=2d,depth=2", ["depth=2 belongs to scheme=2.5d"]),
        ("scheme=2d,sp=on", ["sp=on belongs to scheme=1d"]),
        ("schedule=gpipe,chunks=2", ["chunks=2 belongs to schedule=interleaved"]),
        ("pp=4,chunks=2", ["for each of 4 stages", "try schedule=1f1b"]),
        ("pp=2,stages=2/1/1", ["lists 3 stages, but pp=2"]),
        ("pp=2,chunks=2,stages=2/1/1", ["lists 3 stages, but pp=2,chunks=2"]),
        ("pp=2,stages=2/3", ["model's 4 layers", "adds up to 5"]),
        ("pp=1,stages=3", ["model's 4 layers", "adds up to 3"]),
        ("pp=2,stages=4/0", ["at least one to each stage", "one has none"]),
        ("idle=4", ["leaves none of the 4 devices"]),
        ("dp=2,tp=2,cp=2", ["needs 8 devices, but the cluster has 4"]),
        ("tp=4,idle=1", ["needs 4 devices, but the cluster has 3 in use"]),
        ("tp=3", ["leaves 1 of the 4 devices over", "idle=1"]),
        ("dp=2,tp=1,pp=1,cp=1", ["leaves 2 of the 4 devices over", "idle=2"]),
    ],
)
@pytest.mark.parametrize("command", ["plan", "estimate"])
def test_pins_that_contradict(command, layout, fragments):
    refused(f"{command} {MODEL} --cluster cpu:4 --layout {layout}", *fragments)


@pytest.mark.parametrize(
    ("name", "flags", "fragments"),
    [
        ("mlp", "cpu:2 --layout cp=2", ["no input of the model has a `sequence`", "use dp"]),
        ("mlp", "cpu:1 --batch 16777216 --layout dp=1,micro=1", ["micro-batches", "a larger one"]),
        ("pinned", "cpu:4 --layout tp=2", ["graph.mesh", "use tp=4, or tp=1"]),
        ("pinned", "cpu:2", ["graph.mesh has 4 devices, but the cluster has 2", "tp=1"]),
    ],
)
def test_pins_that_do_not_suit_the_model(name, flags, fragments):
    refused(f"plan {example(name)} --cluster {flags}", *fragments)


@pytest.mark.parametrize(
    ("before", "after", "fragment"),
    [
        ('["x", "y"] [2, 2]', '["x", "y"] [4]', "2 names but 1 sizes"),
        ('["x", "y"] [2, 2]', '["x", "x"] [2, 2]', 'names the axis "x" twice'),
        ('["x", "y"] [2, 2]', '["x", "y"] [2, 0]', "positive sizes"),
        ("%up [{}, {y}]", "%up [{}, {z}]", 'uses the axis "z", but the mesh has ["x", "y"]'),
        ("%up [{}, {y}]", "%up [{y}, {y}]", 'uses the axis "y" twice'),
        ("%up [{}, {y}]", "%up [{y}]", "lists 1 dimensions, but has rank 2"),
    ],
)
def test_a_malformed_mesh_or_pin_is_refused_with_its_line(before, after, fragment):
    text = (EXAMPLES / "pinned.mlir").read_text()
    Path("bad.mlir").write_text(text.replace(before, after))
    line = text[: text.index(before)].count("\n") + 1
    refused("plan bad.mlir --cluster cpu:4", f"bad.mlir:{line}:", fragment)
