"""Calls the `kerf` on PATH as a user would."""

import json
import math
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

TINY_GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 11,
    "n_positions": 24,
    "n_embd": 48,
    "n_layer": 3,
    "n_head": 6,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 53,
    "hidden_size": 64,
    "intermediate_size": 44,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}


def kerf(arguments, status=0):
    # A GPU's default is bf16, and the tests are written for a CPU's.
    if "--cluster" in arguments and "--dtype" not in arguments and preset() != "cpu":
        arguments += " --dtype f32"
    result = subprocess.run(
        ["kerf", *shlex.split(arguments)], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == status, f"kerf {arguments}\n{result.stdout}{result.stderr}"
    return result


def kerf_json(arguments, status=0):
    return json.loads(kerf(f"{arguments} --json", status).stdout)


def steps_of(arguments):
    steps = [json.loads(line) for line in kerf(f"run {arguments} --json").stdout.splitlines()]
    assert [step["step"] for step in steps] == list(range(1, len(steps) + 1))
    return steps


def losses_of(arguments):
    return [step["loss"] for step in steps_of(arguments)]


def manifest_of(path):
    with safe_open(path, "np") as executable:
        return json.loads(executable.get_tensor("manifest").tobytes())


def arena_bytes(path):
    return max(stage["arena_bytes"] for stage in manifest_of(path)["stages"])


def commands_of(path, stage=0):
    """The kind and the fields of each command that a stage runs in a step."""
    manifest = manifest_of(path)

    def unrolled(commands):
        for ((kind, fields),) in (command.items() for command in commands):
            if kind == "call":
                yield from unrolled(manifest["routines"][fields["routine"]]["commands"])
            elif kind == "loop":
                yield from unrolled(fields["body"] * fields["count"])
            else:
                yield kind, fields

    return list(unrolled([{"call": manifest["stages"][stage]["step"]}]))


def run_as_planned(arguments):
    """Runs model.kerf, and holds it to the memory and the bytes that plan.json predicts, and
    to the norm of any gradients that it writes."""
    plan = json.loads(Path("plan.json").read_text())
    assert arena_bytes("model.kerf") <= plan["peak_bytes"] - plan["memory"]["reserved_bytes"]
    steps = steps_of(f"model.kerf {arguments}")
    sent = {step["sent_bytes"] for step in steps}
    # How many tokens travel to their experts depends on the routing.
    if plan["layout"]["ep"] > 1:
        assert max(sent) <= plan["communication_bytes"]
    else:
        assert sent == {plan["communication_bytes"]}
    if path := re.search(r"--gradients (\S+)", arguments):
        gradients = load_file(path[1]).values()
        norm = math.hypot(*(np.linalg.norm(gradient.astype(float)) for gradient in gradients))
        assert math.isclose(steps[-1]["gradient_norm"], norm, rel_tol=1e-5)
    return [step.get("loss") for step in steps]


def refused(arguments, *fragments):
    """Bad input gets status 2, one line that has every fragment, and nothing else."""
    result = kerf(arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("error: ")
    assert result.stderr.count("\n") == 1, result.stderr
    for fragment in fragments:
        assert fragment in result.stderr


def preset():
    """The device that ranks on this host's processors stand for."""
    return os.environ.get("KERF_TEST_PRESET", "cpu")


def on_cpus(layout):
    """The flags for a layout on as many CPU ranks as it needs, with nothing else switched on."""
    axes = {"dp": 1, "tp": 1, "pp": 1, "cp": 1}
    plain = {"sp": "off", "zero": 0, "recompute": "none", "schedule": "1f1b"}
    pins = axes | plain | pins_of(layout)
    ranks = math.prod(int(pins[axis]) for axis in axes) + int(pins.get("idle", 0))
    return f"--cluster {preset()}:{ranks} --layout {as_pins(pins)}"


def pins_of(layout):
    return dict(pin.split("=") for pin in layout.split(","))


def as_pins(layout):
    return ",".join(f"{key}={value}" for key, value in layout.items())


def example(name):
    return shlex.quote(str(EXAMPLES / f"{name}.mlir"))


def write_json(name, value):
    Path(name).write_text(json.dumps(value))
    return name
