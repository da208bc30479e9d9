"""Holds an exported module to what the module itself computes."""

import copy
from collections.abc import Mapping

import pytest
import torch
from safetensors.torch import load_file, save_file

from graphs import assert_matches, assert_tensors_close
from harness import kerf_json, on_cpus, run_as_planned, write_json

TOLERANCE = 1e-4

torch.set_num_threads(1)


def disturbed(module):
    """Biases of zero and gains of one would hide a cut that applies them twice."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    return module


def _prepare(folder, inputs, layout, flags, rows):
    save_file({name: x.clone() for name, x in inputs.items()}, "inputs.safetensors")
    rows = rows or len(next(iter(inputs.values())))
    flags = f"--batch {rows} {on_cpus(layout)} {flags} --optimizer sgd --top 1"
    write_json("plan.json", kerf_json(f"compile {folder} {flags} -o model.kerf"))
    return f"--weights {folder} --inputs inputs.safetensors --threads 1"


def check_step(module, inputs, folder, *layouts, flags="", rows=None):
    """The loss, every gradient and every buffer of one step, under each layout."""
    module = copy.deepcopy(module)
    for part in module.modules():
        if "Dropout" in type(part).__name__:
            part.eval()
    result = module(**inputs)
    loss = result if isinstance(result, torch.Tensor) else result["loss"]
    loss.backward()
    gradients = {name: p.grad for name, p in module.named_parameters() if p.grad is not None}
    buffers = {name: x.float() for name, x in module.named_buffers() if name in module.state_dict()}
    for layout in layouts:
        files = _prepare(folder, inputs, layout, flags, rows)
        losses = run_as_planned(f"{files} --gradients gradients.safetensors --save saved")
        assert losses == pytest.approx([loss.item()], rel=TOLERANCE), layout
        found = load_file("gradients.safetensors")
        assert found.keys() == gradients.keys()
        assert_matches(found, gradients, TOLERANCE)
        saved = load_file("saved/model.safetensors")
        for name, buffer in buffers.items():
            torch.testing.assert_close(saved[name], buffer, rtol=TOLERANCE, atol=1e-6)


def check_outputs(module, inputs, folder, layout="dp=1", flags="", rows=None):
    """Every tensor that the module gives, in forward mode."""
    with torch.no_grad():
        result = module(**inputs)
    named = result if isinstance(result, Mapping) else {"output": result}
    expected = {name: x for name, x in named.items() if torch.is_tensor(x) and name != "loss"}
    files = _prepare(folder, inputs, layout, f"{flags} --mode forward", rows)
    run_as_planned(f"{files} --outputs outputs.safetensors")
    outputs = load_file("outputs.safetensors")
    assert outputs.keys() == expected.keys()
    for name, x in expected.items():
        assert_tensors_close({name: outputs[name].float()}, {name: x.float()}, TOLERANCE)
