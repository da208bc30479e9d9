"""`--framework`: each habit changes a prediction by what it should, and rules bind `plan`."""

import json
from pathlib import Path

import pytest

from harness import kerf, kerf_json, refused

LAYERS, HIDDEN, HEADS, SEQ = 4, 4096, 32, 2048
JOB = f"gpt.json --cluster a100-80gb:8 --batch 16 --seq {SEQ}"


def write_model(layers):
    config = {"model_type": "gpt2", "n_layer": layers, "n_embd": HIDDEN, "n_head": HEADS}
    Path("gpt.json").write_text(json.dumps(config | {"n_positions": SEQ, "vocab_size": 1024}))


@pytest.fixture(autouse=True)
def _model(_in_a_folder_of_its_own):
    write_model(LAYERS)


def estimate(framework, layout):
    return kerf_json(f"estimate {JOB} --layout {layout} --framework {framework}")


def variant(**changes):
    Path("mine.json").write_text(json.dumps({"preset": "megatron"} | changes))
    return "mine.json"


def saved_by_a_layer(framework, layout):
    """Under GPipe, one more micro-batch adds only what the layers save, and its inputs."""
    job = f"gpt.json --cluster a100-80gb:8 --seq {SEQ} --framework {framework}"
    pins = f"tp=4,pp=2,schedule=gpipe,{layout}"
    few, more = (kerf_json(f"estimate {job} --layout {pins} --batch {n}") for n in (2, 3))
    first = [plan["stages"][0]["memory"]["activation_bytes"] for plan in (few, more)]
    return (first[1] - first[0]) / (LAYERS // 2) / (SEQ * HIDDEN)


# Korthikanti et al. count 10 + 24/t + 5as/ht bytes for each element, with two dropout masks.
@pytest.mark.parametrize(
    ("framework", "layout", "expected"),
    [
        ("megatron,attention=plain", "sp=off", 8 + 24 / 4 + 5 * HEADS * SEQ / HIDDEN / 4),
        ("megatron,attention=plain", "sp=off,recompute=selective", 8 + 24 / 4),
        ("megatron,attention=plain", "sp=on,recompute=selective", 32 / 4),
        ("megatron", "sp=on", 32 / 4),
        ("megatron", "recompute=full", 2),
    ],
)
def test_megatron_saves_what_its_authors_count(framework, layout, expected):
    assert saved_by_a_layer(framework, layout) == pytest.approx(expected, rel=0.01)


def test_narrow_gradients_halve_their_memory_and_traffic():
    wide, narrow = (estimate(f"megatron,grads={kind}", "dp=8") for kind in ("f32", "bf16"))
    assert wide["memory"]["gradient_bytes"] == 2 * narrow["memory"]["gradient_bytes"]
    assert wide["communication_bytes"] == pytest.approx(2 * narrow["communication_bytes"])


@pytest.mark.parametrize("layout", ["dp=8,zero=1", "dp=8,zero=3", "tp=8,sp=on,micro=8"])
def test_overlap_hides_part_of_the_communication(layout):
    on, off = (estimate(f"megatron,overlap={word}", layout) for word in ("on", "off"))
    assert 0 < on["time"]["communication_seconds"] < off["time"]["communication_seconds"]
    assert on["step_seconds"] < off["step_seconds"]
    # Cheaper collectives may place the loss otherwise, but each layer sends what it did.
    write_model(2 * LAYERS)
    deep_on, deep_off = (estimate(f"megatron,overlap={word}", layout) for word in ("on", "off"))
    sent = "communication_bytes"
    assert deep_on[sent] - on[sent] == pytest.approx(deep_off[sent] - off[sent], rel=1e-3)


def test_a_slow_host_sets_the_pace_whatever_the_micro_batch():
    slow = variant(kernels={"host_time": "100 ms"})
    small, large = (estimate(slow, f"dp=8,micro={rows}")["step_seconds"] for rows in (1, 2))
    assert small == pytest.approx(2 * large, rel=0.01)


def test_fsdp_keeps_sixteen_bytes_of_a_parameter():
    plan = estimate("fsdp", "dp=8,zero=3")
    assert plan["memory"]["optimizer_bytes"] == pytest.approx(
        12 * plan["model"]["parameters"] / 8, rel=1e-3
    )
    # Its only bf16 weights are those of two gathered layers.
    assert plan["memory"]["weight_bytes"] == pytest.approx(2 * 2 * 12 * HIDDEN**2, rel=1e-2)


@pytest.mark.parametrize(
    ("framework", "allowed"),
    [
        ("megatron", {"scheme": {"1d"}, "schedule": {"1f1b", "interleaved"}}),
        ("nanotron", {"scheme": {"1d"}, "zero": {0, 1}, "chunks": {1}}),
        ("fsdp", {"tp": {1}, "pp": {1}, "cp": {1}, "zero": {0, 2, 3}}),
        # The model's head is tied.
        ("torchtitan", {"scheme": {"1d"}, "pp": {1}}),
        ("deepspeed", {"scheme": {"1d"}, "sp": {"off"}, "schedule": {"1f1b"}}),
    ],
)
def test_plan_recommends_only_what_a_framework_runs(framework, allowed):
    plan = kerf_json(f"plan {JOB} --framework {framework}")
    assert plan["request"]["framework"] == framework
    for candidate in [plan, *plan["alternatives"]]:
        for key, values in allowed.items():
            assert candidate["layout"][key] in values


def test_estimate_prices_what_a_framework_cannot_run():
    assert estimate("fsdp", "dp=2,tp=4,scheme=2d")["step_seconds"] > 0


def test_only_kerf_is_compiled():
    job = "tiny-llama --cluster cpu:1 --batch 2 --seq 8"
    refused(f"compile {job} --framework megatron -o model.kerf", "megatron", "--framework kerf")
    refused(f"verify {job} --framework kerf,overlap=off", "overlap=off", "--framework kerf")
    kerf(f"plan {job} --framework nanotron -o plan.json")
    refused("compile tiny-llama --plan plan.json -o model.kerf", "plan.json", "nanotron")
    # A setting that changes nothing leaves it Kerf.
    kerf(f"compile {job} --framework kerf,grads=f32 -o model.kerf")


@pytest.mark.parametrize(
    ("framework", "fragment"),
    [
        ("megatorn", "did you mean 'megatron'"),
        ("megatron,attention", "KEY=VALUE"),
        ("megatron,atention=plain", "did you mean 'attention'"),
        ("megatron,grads=fp8", "bf16"),
        ("megatron,overlap=on,overlap=off", "twice"),
        ("absent.json", "absent.json"),
    ],
)
def test_a_bad_framework_is_refused(framework, fragment):
    refused(f"estimate {JOB} --layout dp=8 --framework {framework}", "--framework", fragment)


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"kernels": {"fusoin": "ops"}}, "fusoin"),
        ({"rules": {"schedule": ["2f2b"]}}, "2f2b"),
        ({"network_share": 0}, "network_share"),
    ],
)
def test_a_bad_framework_file_is_refused(changes, fragment):
    refused(f"estimate {JOB} --layout dp=8 --framework {variant(**changes)}", "mine.json", fragment)
