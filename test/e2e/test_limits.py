"""What is past a limit of docs/formats.md is refused, and what people mistype is named."""

import json
from pathlib import Path

import pytest

from harness import EXAMPLES, TINY_LLAMA, example, kerf, kerf_json, refused, write_json

FLAGS = "--cluster h100:1 --batch 1 --seq 8 --layout dp=1"
CLUSTER = {"format": "kerf-cluster", "version": 1, "preset": "h100", "devices": 16}
ON_CLUSTER = f"estimate {example('mlp')} --layout dp=16 --cluster"


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        ({"num_hidden_layers": 16385}, "to 16384"),
        ({"vocab_size": 2**24 + 1}, "to 16777216"),
        ({"hidden_size": 2**22, "intermediate_size": 2**24}, "more than 2^46 parameters"),
        ({"notes": "x" * 2**22}, "larger than 4 MiB"),
        ({"notes": json.loads("[" * 64 + "]" * 64)}, "more than 64 levels"),
    ],
    ids=["layers", "size", "parameters", "bytes", "nesting"],
)
def test_a_config_past_a_limit(change, fragment):
    write_json("config.json", TINY_LLAMA | change)
    refused(f"estimate config.json {FLAGS}", "config.json", fragment)


def test_a_step_whose_bytes_would_overflow():
    write_json("config.json", TINY_LLAMA | {"num_hidden_layers": 512})
    flags = f"--cluster h100:1 --batch {2**21} --seq {2**21} --layout micro={2**21}"
    refused(f"estimate config.json {flags}", "more than 2^58 elements", "--batch")


def test_devices_past_the_limit():
    refused(f"{ON_CLUSTER} h100:1048577", "to 1048576")
    refused(f"{ON_CLUSTER} {write_json('c.json', CLUSTER | {'devices': 2**64})}", "to 1048576")


@pytest.mark.parametrize("opening", ["[", "{a = ", "tuple<() -> (), "])
def test_a_model_that_nests_too_deeply(opening):
    Path("deep.mlir").write_text("\nfunc.func @main() attributes {a = " + opening * 100_000)
    refused("plan deep.mlir --cluster cpu:1", "deep.mlir:2:", "more than 256 deep")


@pytest.mark.parametrize(
    ("depth", "calls", "fragment"),
    [(70, 1, "calls nest more than 64 deep"), (60, 2, "more than 100000 ops")],
)
def test_calls_that_nest_or_multiply_past_a_limit(depth, calls, fragment):
    text = "!t = tensor<f32>\n"
    for level in range(depth):
        step = f"call @f{level - 1}(%{{}}) : (!t) -> !t" if level else "graph.exp %{} : !t"
        body = "".join(f"%{i + 1} = {step.format(i or 'x')}\n" for i in range(calls))
        text += f"func.func private @f{level}(%x: !t) -> !t {{\n{body}return %{calls} : !t\n}}\n"
    Path("m.mlir").write_text(
        f'{text}func.func @main() {{\n%w = graph.parameter "w" constant(0.0) : !t\n'
        f"%loss = call @f{depth - 1}(%w) : (!t) -> !t\ngraph.loss %loss : !t\nreturn\n}}"
    )
    refused("plan m.mlir --cluster cpu:1", "m.mlir:", fragment)


def test_micro_batches_past_the_limit():
    refused(
        "estimate tiny-llama --cluster cpu:1 --batch 65537 --seq 8 --layout micro=1",
        "more than 65536 micro-batches",
    )


def test_brackets_in_comments_and_names_do_not_nest():
    text = (EXAMPLES / "mlp.mlir").read_text().replace('"w1"', '"\\"' + "(" * 300 + '"')
    Path("flat.mlir").write_text("// " + "[" * 300 + "\n" + text)
    kerf("estimate flat.mlir --cluster cpu:1 --layout dp=1")


def test_very_many_or_very_long_keys():
    many = {f"k{i}": 1 for i in range(20_000)}
    refused(f"{ON_CLUSTER} {write_json('c.json', CLUSTER | many)}", 'unknown key "k0"')
    refused(f"{ON_CLUSTER} {write_json('c.json', CLUSTER | {'k' * 500_000: 1})}", '"kkk')


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ('"devices": 16,', "remove the comma"),
        ('"devices": NaN', "must be finite"),
        ('"devices": -Infinity', "must be finite"),
        ('"devices": None', "true, false or null"),
        ("'devices': 16", "straight double quotes"),
        ("\u201cdevices\u201d: 16", "straight double quotes"),
        ('"devices":\u00a016', "no-break space"),
        ('"devices": "16"', "without quotes"),
        ('"num_devices": 16', "did you mean 'devices'?"),
    ],
)
def test_a_slip_of_the_pen_is_named(line, fragment):
    text = f'{{"format": "kerf-cluster", "version": 1, "preset": "h100",\n{line}}}'
    Path("c.json").write_text(text, encoding="utf-8")
    refused(f"{ON_CLUSTER} c.json", "c.json", fragment)


@pytest.mark.parametrize(
    ("flags", "memory", "cards"),
    [
        ("--memory 40G --network 4\u00d7200Gbits/s", 40e9, 4),
        ("--memory 40Gi --network '2X25 GB/sec'", 40 * 2**30, 2),
    ],
)
def test_other_spellings_of_units(flags, memory, cards):
    cluster = kerf_json(f"{ON_CLUSTER} h100:16 {flags}")["cluster"]
    assert (cluster["device"]["memory"], cluster["network"]["cards"]) == (memory, cards)
    assert cluster["network"]["bandwidth"] == 0.93 * 25e9


def test_a_plan_whose_numbers_all_have_a_point():
    text = kerf(f"plan {example('mlp')} --cluster cpu:2 --layout tp=2 --top 1 --json").stdout
    write_json("plan.json", json.loads(text, parse_int=float))
    compiled = kerf_json(f"compile {example('mlp')} --plan plan.json -o m.kerf")
    assert compiled["layout"] == json.loads(text)["layout"]
