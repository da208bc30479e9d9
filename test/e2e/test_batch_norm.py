"""Batch norm takes the whole batch under every layout, and its running averages are saved."""

import pytest
from safetensors.torch import load_file

from graph_check import check
from graphs import Graph, assert_matches
from harness import kerf, kerf_json, refused
from op_cases import BF16_TOLERANCE, TOLERANCE


def average(g, old, new):
    return g.map("add", g.map("mul", old, g.constant(0.75)), g.map("mul", new, g.constant(0.25)))


def layer(g, x, weight, mean, variance):
    y, *statistics = g.batch_norm(g.einsum("bcl,oc->bol", x, weight))
    return [g.map("tanh", y), *map(average, [g, g], [mean, variance], statistics)]


def network():
    """Returns the model, and its buffers after a step."""
    g = Graph(batch=4)
    x, mean, _ = g.batch_norm(g.input(5, 3))
    buffers = [g.buffer(5) for _ in range(5)] + [g.buffer()]
    values = [average(g, buffers[0], mean)]
    for i in (1, 3):
        x, *averages = g.call(layer, x, g.parameter(5, 5), *buffers[i : i + 2])
        values += averages
    values.append(g.map("add", buffers[5], g.constant(1.0)))
    # This one is only written.
    buffers.append(g.buffer(5))
    values.append(mean)
    for value, buffer in zip(values, buffers, strict=True):
        g.assign(value, buffer)
    return g.finish(x), {f"b{i}": value.tensor for i, value in enumerate(values)}


@pytest.mark.parametrize(
    ("devices", "layout", "dtype"),
    [
        (1, "dp=1", "f32"),
        (4, "dp=2,tp=2,zero=3,recompute=full", "f32"),
        (4, "dp=2,pp=2,schedule=zero-bubble", "f32"),
        (4, "tp=4,scheme=2d", "f32"),
        (2, "dp=2,zero=1", "bf16"),
    ],
)
def test_gradients_and_running_averages_match_pytorch(devices, layout, dtype):
    g, expected = network()
    tolerance = TOLERANCE if dtype == "f32" else BF16_TOLERANCE
    check(g, devices, layout, dtype=dtype, tolerance=tolerance, run_flags="--save saved")
    assert_matches(load_file("saved/model.safetensors"), expected, tolerance)


def test_buffers_change_once_a_step_and_only_in_training():
    g, _ = network()
    g.save("model")
    files = "--weights model --inputs model/inputs.safetensors --steps 3 --save saved"
    for mode, steps in (("train", 3), ("forward", 0)):
        kerf(f"compile model --cluster cpu:1 --mode {mode} -o model.kerf")
        kerf(f"run model.kerf {files}")
        counter = load_file("saved/model.safetensors")["b5"]
        assert counter.item() == pytest.approx(g.buffers["b5"].item() + steps)


def test_buffers_are_not_parameters_and_micro_batches_are_refused():
    network()[0].save("model")
    assert kerf_json("plan model --cluster cpu:1")["model"]["parameters"] == 2 * 5 * 5
    refused("plan model --cluster cpu:1 --layout micro=2", "mixes rows", "micro=4")


def test_a_buffer_that_two_stages_hold_changes_in_both():
    g = Graph(batch=4)
    x, buffers = g.input(5, 3), [g.buffer(5), g.buffer(5)]
    values = buffers
    for _ in range(2):
        x, *values = g.call(layer, x, g.parameter(5, 5), *values)
    for value, buffer in zip(values, buffers, strict=True):
        g.assign(value, buffer)
    g.finish(x).save("model")
    saved = []
    for stages in (1, 2):
        kerf(f"compile model --cluster cpu:{stages} --layout pp={stages} -o model.kerf")
        kerf("run model.kerf --weights model --inputs model/inputs.safetensors --steps 2 --save s")
        saved.append({name: t.clone() for name, t in load_file("s/model.safetensors").items()})
    assert_matches(saved[1], saved[0], TOLERANCE)
