"""What `plan` says beyond its answer: why, against what, on which size, and for how long."""

import json
import math
import re
from pathlib import Path

import pytest

from harness import EXAMPLES, as_pins, example, kerf, kerf_json, refused

LLAMA = "llama3.2-1b --cluster h100:16 --batch 32 --seq 2048"
TINY = "tiny-llama --cluster cpu:4 --batch 8 --seq 16"
GROUPS = {
    "compute": ("kernels", "uneven_stages", "idle_devices", "recomputation", "optimizer"),
    "communication": ("tp", "cp", "ep", "dp", "zero", "gradients", "messages"),
    "bubble": ("bubble",),
}


def causes(terms):
    return {key.removesuffix("_seconds") for key, seconds in terms.items() if seconds > 0}


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        (f"{LLAMA} --layout dp=16", "gradients optimizer", "tp zero bubble recomputation"),
        (f"{LLAMA} --layout dp=16,zero=3,recompute=full", "zero recomputation", "tp messages"),
        (f"{LLAMA} --layout tp=4,cp=2,idle=8", "tp cp idle_devices", "ep zero uneven_stages"),
        (f"{LLAMA} --layout tp=16,scheme=2d", "tp", "cp dp idle_devices"),
        (f"{LLAMA} --layout dp=8,pp=2,stages=4/12", "uneven_stages messages bubble", "tp"),
        (f"{LLAMA} --layout pp=4,tp=4,schedule=zero-bubble", "tp bubble", "cp zero"),
        (f"{LLAMA} --layout pp=2,dp=8 --mode forward", "bubble", "optimizer gradients"),
        (f"{LLAMA} --layout dp=4,tp=4,sp=on,zero=1 --framework megatron", "tp gradients", "zero"),
        ("mixtral-8x7b --cluster h100:8 --batch 8 --layout dp=8,ep=8", "ep", "tp cp"),
    ],
)
def test_terms_name_the_causes_and_sum_to_their_totals(flags, present, absent):
    plan = kerf_json(f"estimate {flags}")
    assert causes(plan["terms"]) >= {"kernels", *present.split()}
    assert not causes(plan["terms"]) & set(absent.split())
    assert len(plan["terms"]) == sum(map(len, GROUPS.values()))
    for group, keys in GROUPS.items():
        total = sum(plan["terms"][f"{key}_seconds"] for key in keys)
        assert total == pytest.approx(plan["time"][f"{group}_seconds"], abs=1e-12)
    assert sum(plan["terms"].values()) == pytest.approx(plan["step_seconds"])


def test_recomputation_is_what_recomputing_adds():
    command = f"estimate {LLAMA} --layout dp=16,zero=1"
    plain, again = (kerf_json(f"{command},recompute={mode}") for mode in ("none", "full"))
    added = again["time"]["compute_seconds"] - plain["time"]["compute_seconds"]
    assert again["terms"]["recomputation_seconds"] == pytest.approx(added)
    assert "The largest overhead is recomputation" in again["limits"][1]


def test_each_runner_up_has_its_reason_in_the_table_and_in_json():
    plan = kerf_json(f"plan {TINY}")
    table = " ".join(kerf(f"plan {TINY}").stdout.split())
    assert len(plan["alternatives"]) == 4
    for other in plan["alternatives"]:
        assert sum(other["terms"].values()) == pytest.approx(other["step_seconds"])
        assert re.match(r"[\d.]+% slower: it spends .* more on |As fast", other["why"])
        assert other["why"] in table
    assert all(sentence in table for sentence in plan["limits"])


def test_against_prices_a_layout_as_estimate_does_and_says_why_it_loses():
    plan = kerf_json(f"plan {LLAMA} --layout dp=16 --top 1 --against tp=16")
    theirs, against = kerf_json(f"estimate {LLAMA} --layout tp=16"), plan["against"]
    for key in ("layout", "step_seconds", "peak_bytes", "fits", "terms"):
        assert against[key] == theirs[key]
    assert against["speedup"] == pytest.approx(theirs["step_seconds"] / plan["step_seconds"])
    assert "more on tp collectives (tp=16 " in against["why"]
    assert "across nodes" in against["why"]


def test_against_says_when_the_other_is_faster_or_too_large_or_the_same():
    flags = f"estimate {LLAMA} --layout dp=16,zero=3,recompute=full --memory 10GiB"
    against = kerf_json(f"{flags} --against dp=16,micro=2,zero=1")["against"]
    assert (against["fits"], against["speedup"] < 1) == (False, True)
    assert re.match(r"Takes \S+ less time: .* It does not fit", against["why"])
    same = kerf(f"{flags} --against dp=16,zero=3,recompute=full").stdout
    assert "1.00 times as fast" in same
    assert "As fast" in same


@pytest.mark.parametrize(
    ("text", "tokens"), [("2T", 2e12), ("1.5b", 1.5e9), ("1e6", 1e6), ("7", 7)]
)
def test_tokens_become_days_and_cost(text, tokens):
    plan = kerf_json(f"estimate {LLAMA} --layout dp=8,idle=8 --tokens {text} --price $2.50")
    steps = math.ceil(tokens / (32 * 2048))
    hours = steps * plan["step_seconds"] / 3600
    expected = {"tokens": tokens, "steps": steps, "days": hours / 24, "device_hours": 16 * hours}
    assert plan["training"] == pytest.approx(expected | {"cost": 40 * hours})


def test_a_range_of_sizes_has_each_sizes_plan_and_the_smallest_that_fits():
    flags = "llama3.2-1b --batch 24 --seq 512 --memory 10GiB --layout cp=1,tp=1"
    sweep = kerf_json(f"plan {flags} --cluster h100:1..6 --tokens 1B --price 2")
    assert [size["devices"] for size in sweep["sizes"]] == [1, 2, 4, 6]
    assert [size["fits"] for size in sweep["sizes"]] == [False, False, True, True]
    assert sweep["smallest_that_fits"] == 4
    *_, four, six = sweep["sizes"]
    alone = kerf_json(f"plan {flags} --cluster h100:6 --tokens 1B --price 2 --top 1")
    assert all(six[key] == alone[key] for key in ("layout", "step_seconds", "training"))
    assert four["efficiency"] == 1
    assert six["efficiency"] == pytest.approx(4 * four["step_seconds"] / (6 * six["step_seconds"]))

    table = kerf(f"plan {flags} --cluster h100:2,4..8").stdout
    for words in ("GPU-hours", "does not fit", "####", "that fits is h100:4"):
        assert words in table


def test_a_range_keeps_going_past_sizes_that_the_pins_rule_out():
    flags = "plan tiny-llama --batch 8 --seq 16 --cluster cpu:2..4"
    two, four = kerf_json(f"{flags} --layout tp=4")["sizes"]
    assert "tp=4" in two["refused"]
    assert four["fits"] is True
    refused(f"{flags} --layout tp=8", "tp=8")
    nothing = kerf(f"{flags} --memory 20kB --json", status=1)
    assert json.loads(nothing.stdout)["smallest_that_fits"] is None
    assert nothing.stderr.startswith("error: nothing fits")


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--cluster cpu:4 --against tp=3", "--against: "),
        ("--cluster cpu:4 --against pt=4", "--against: unknown layout key"),
        ("--cluster cpu:4 --tokens lots", "--tokens lots needs"),
        ("--cluster cpu:4 --tokens 0", "--tokens 0 needs"),
        ("--cluster cpu:4 --tokens inf", "--tokens inf needs"),
        ("--cluster cpu:4 --tokens 2TB", "--tokens 2TB needs"),
        ("--cluster cpu:4 --price 2", "--tokens"),
        ("--cluster cpu:4 --tokens 1M --price -2", "--price -2 needs"),
        ("--cluster cpu:4 --tokens 1M --price nan", "--price nan needs"),
        ("--cluster cpu:8..2", "the smaller first"),
        ("--cluster cpu:0..2", "sizes from 1"),
        ("--cluster cpu:2..", "sizes from 1"),
        ("--cluster cpv:1..2", "did you mean 'cpu'?"),
        ("--cluster cpu:1..2 -o plan.json", "-o is for one cluster"),
        ("--cluster cpu:4 --report missing/page.html", "missing/page.html"),
        ("--cluster cpu:4 --report same --trace ./same", "is the file of --report too"),
        ("--cluster cpu:4 --report ''", "--report: its value is empty"),
        ("--cluster cpu:4 --against ''", "--against: its value is empty"),
    ],
)
def test_bad_questions_are_refused(flags, fragment):
    refused(f"plan tiny-llama --batch 8 {flags}", fragment)
    assert list(Path().iterdir()) == []


def test_a_report_does_not_replace_the_model_or_change_the_answer():
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("m.mlir").write_text(text)
    refused("plan m.mlir --cluster cpu:2 --report m.mlir", "would overwrite an input")
    assert Path("m.mlir").read_text() == text
    flags = f"plan {example('mlp')} --cluster cpu:2"
    plan = kerf_json(f"{flags} --report page.html --trace trace.json")
    assert plan == kerf_json(flags)
    assert kerf_json(f"{flags} --layout {as_pins(plan['layout'])}")["terms"] == plan["terms"]


def test_every_command_has_help_with_an_example():
    assert re.fullmatch(r"kerf \d+\.\d+\.\d+\n", kerf("--version").stdout)
    commands = re.findall(r"^  ([a-z]+) ", kerf("--help").stdout.split("SUBCOMMANDS:")[1], re.M)
    assert len(commands) >= 7
    for command in commands:
        assert re.search(rf"Examples?:\n  kerf {command} ", kerf(f"{command} --help").stdout)
