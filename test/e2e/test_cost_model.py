"""Keeps docs/cost-model.md true: its worked example, and its claim about the arena."""

import json
import re
from pathlib import Path

import pytest

from harness import EXAMPLES, arena_bytes, kerf, kerf_json

PAGE = (EXAMPLES.parent / "docs" / "cost-model.md").read_text()


def figures_under(header):
    table = PAGE[PAGE.index(header) :].split("\n\n")[0]
    return [float(row.split("|")[2]) for row in table.splitlines()[2:]]


def test_the_worked_example_adds_up_to_the_estimate():
    command = re.search(r"kerf (estimate examples/.*)", PAGE)[1]
    plan = kerf_json(command.replace("examples", str(EXAMPLES)))
    *kernels, collective, step = figures_under("| work | µs |")
    assert plan["time"]["compute_seconds"] * 1e6 == pytest.approx(sum(kernels), abs=0.2)
    assert plan["time"]["communication_seconds"] * 1e6 == pytest.approx(collective, abs=0.05)
    assert plan["step_seconds"] * 1e6 == pytest.approx(step, abs=0.05)
    *parts, peak = figures_under("| held | MiB |")
    assert sum(parts) == pytest.approx(peak)
    assert plan["peak_bytes"] / 2**20 == pytest.approx(peak, abs=0.05)


@pytest.mark.parametrize(
    ("model", "devices", "layout"),
    [
        ("llama3.2-1b", 2, "dp=2,micro=4,zero=3,recompute=full"),
        ("llama3.2-1b", 4, "tp=4,micro=4,scheme=2d,recompute=selective"),
        ("llama3-8b", 8, "tp=4,cp=2,micro=2,sp=on,zero=1,recompute=selective"),
        ("gpt2", 8, "tp=4,pp=2,micro=4,recompute=full"),
        ("gpt2-medium", 4, "pp=4,micro=2,schedule=zero-bubble"),
    ],
)
def test_the_peak_is_the_arena_or_at_most_a_twentieth_more(model, devices, layout):
    job = f"{model} --cluster h100:{devices} --batch 16 --seq 1024 --layout {layout}"
    plan = kerf_json(f"estimate {job}")
    Path("plan.json").write_text(json.dumps(plan))
    kerf(f"compile {model} --plan plan.json -o model.kerf")
    predicted = plan["peak_bytes"] - plan["memory"]["reserved_bytes"]
    assert 1 <= predicted / arena_bytes("model.kerf") <= 1.05
