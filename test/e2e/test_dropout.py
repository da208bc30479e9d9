"""Dropout draws one mask whatever the layout, and another for each site, step and seed."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from graph_check import check
from harness import TINY_GPT2, kerf, kerf_json, on_cpus, refused, write_json
from masks import Dropping, kept, threefry
from op_cases import BF16_TOLERANCE


def layer(g, x, up, down):
    hidden = g.dropout(g.map("gelu", g.einsum("bsi,ih->bsh", x, up)), 0.5)
    return [g.map("add", x, g.dropout(g.einsum("bsh,hi->bsi", hidden, down), 0.25))]


def network():
    g = Dropping(batch=4)
    x = g.dropout(g.linear(g.input(7, 3, sequence=True), 6), 0.5)
    for _ in range(2):
        (x,) = g.call(layer, x, g.parameter(6, 9, scale=0.4), g.parameter(9, 6, scale=0.4))
    return g.finish(g.linear(g.dropout(x, 0.5), 5))


@pytest.mark.parametrize(
    ("devices", "layout"),
    [
        (1, "micro=4,recompute=none"),
        (2, "dp=2,micro=1,recompute=full"),
        (2, "tp=2,scheme=1d,recompute=selective"),
        (4, "tp=4,scheme=2d,micro=1"),
        (6, "cp=3,tp=2,sp=on,micro=2"),
        (2, "pp=2,micro=1,schedule=zero-bubble,recompute=full"),
    ],
)
def test_every_layout_draws_the_mask_of_one_device(devices, layout):
    check(network(), devices, layout, dropout="config")


def test_dropout_in_bf16():
    check(network(), 2, "tp=2", dtype="bf16", tolerance=BF16_TOLERANCE, dropout="config")


def test_the_reference_is_the_published_generator():
    assert threefry((0, 0), np.arange(1)).tolist() == [0x9D1C5EC6]


def test_positions_past_32_bits_fill_the_second_word_of_the_counter():
    g = Dropping(batch=2)
    y = g.linear(g.input(3), 2)
    key = g.define("constant dense<7> : RESULT", torch.tensor(7))
    expected = threefry((7, 7 + 2), np.arange(5), np.arange(3)[:, None]).view(np.int32)
    bits = g.op(
        'random_bits ",,a,b->ab"',
        [key, key, g.iota(3), g.iota(5)],
        torch.from_numpy(expected).long(),
        "sizes [65536, 131072] stream 2",
    )
    g.lines.append(f'graph.output "bits" {bits.name} : {bits.type}')
    g.finish(y).save("model")
    kerf("compile model --cluster cpu:1 --mode forward -o model.kerf")
    kerf("run model.kerf --inputs model/inputs.safetensors --outputs out")
    assert load_file("out")["bits"].tolist() == expected.tolist()


def shift(g, x, offset):
    return [g.map("add", x, g.dropout(g.map("add", g.detach(x), offset), 0.25))]


def test_masks_keep_their_share_and_are_independent():
    size, rate = 1 << 14, 0.25
    g = Dropping(batch=1)
    x = g.input(size)
    for _ in range(2):
        (x,) = g.call(shift, x, g.parameter(size))
    g.finish(x).save("model")
    kerf("compile model --cluster cpu:1 --dropout config -o model.kerf")
    masks = []
    for step, seed in ((1, 0), (2, 0), (1, 1)):
        kerf(
            f"run model.kerf --weights model --inputs model/inputs.safetensors --steps {step} "
            f"--seed {seed} --gradients g"
        )
        for site, gradient in enumerate(load_file("g").values()):
            masks.append(gradient != 0)
            assert masks[-1].equal(kept([size], rate, site, step, seed))
    # Four standard deviations of a mean of so many coins.
    margin = 4 * 0.5 / math.sqrt(size)
    for mask in masks:
        assert mask.float().mean() == pytest.approx(1 - rate, abs=margin)
    for a, b in [*itertools.combinations(masks, 2), (masks[0][1:], masks[0][:-1])]:
        assert (a & b).float().mean() == pytest.approx((1 - rate) ** 2, abs=margin)


def test_a_mask_is_not_saved():
    network().save("model")
    off, on = (
        kerf_json(f"estimate model --cluster cpu:1 --batch 64 --layout micro=64 --dropout {mode}")
        for mode in ("off", "config")
    )
    # The keys take a little, but less than the smallest mask would at a byte an element.
    assert on["memory"]["activation_bytes"] - off["memory"]["activation_bytes"] < 64 * 7 * 6


def test_it_is_off_by_default_with_a_note_and_the_plan_remembers():
    network().save("model")
    assert "asks for dropout" in kerf("plan model --cluster cpu:1 -o plan.json").stderr
    assert "random_bits" not in kerf("compile model --plan plan.json --stop-after plan").stdout
    refused("compile model --plan plan.json --dropout config -o m", "--dropout contradicts")

    assert kerf("plan model --cluster cpu:1 --dropout config -o plan.json").stderr == ""
    assert json.loads(Path("plan.json").read_text())["request"]["dropout"] == "config"
    forward = kerf("compile model --mode forward --dropout config --stop-after prepare")
    assert forward.stderr == ""
    assert "random_bits" not in forward.stdout


def test_a_config_model_drops_alike_when_cut():
    layout = "tp=2,cp=2,sp=on,micro=2,recompute=full"
    model = f"{write_json('config.json', TINY_GPT2)} --batch 4 --seq 9"
    assert kerf_json(f"verify {model} {on_cpus(layout)} --dropout config")["equal"]
    assert (
        "graph.random_bits" in kerf(f"compile {model} --dropout config --stop-after prepare").stdout
    )
