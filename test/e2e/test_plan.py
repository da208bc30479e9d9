"""What the planner must find, and what `plan` and `estimate` say about it."""

import json
import re
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from harness import EXAMPLES, TINY_LLAMA, as_pins, example, kerf, kerf_json, write_json

GIB = 2**30
LLAMA_70B = "llama3-70b --cluster h100:64 --batch 128 --seq 4096"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("gpt2", 124_439_808),
        ("gpt2-xl", 1_557_611_200),
        ("llama2-7b", 6_738_415_616),
        ("llama2-70b", 68_976_648_192),
        ("llama3-8b", 8_030_261_248),
        ("llama3-70b", 70_553_706_496),
        ("llama3-405b", 405_853_388_800),
        ("llama3.2-1b", 1_235_814_400),
        ("mistral-7b", 7_241_732_096),
        ("qwen2.5-72b", 72_706_203_648),
        ("qwen3-0.6b", 596_049_920),
        ("qwen3-32b", 32_762_123_264),
        ("gemma2-2b", 2_614_341_888),
        ("phi3-mini", 3_821_079_552),
        ("pythia-12b", 11_846_072_320),
        ("opt-1.3b", 1_315_758_080),
        ("mixtral-8x7b", 46_702_792_704),
        ("qwen3-30b-a3b", 30_532_122_624),
        ("deepseek-v3", 671_026_404_352),
    ],
)
def test_parameter_counts_are_exact(name, count):
    plan = kerf_json(f"estimate {name} --cluster h100:1 --batch 1")
    assert plan["model"]["parameters"] == count


def local_shapes(plan):
    return {name: weight["local_shape"] for name, weight in plan["parameters"].items()}


def test_an_mlp_is_cut_by_columns_then_rows_with_one_all_reduce():
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("wide.mlir").write_text(text.replace("1024", "32768").replace("256", "8192"))
    flags = "wide.mlir --cluster h100:4 --batch 4096 --layout tp=4,scheme=auto,micro=4096"
    shapes = local_shapes(kerf_json(f"plan {flags}"))
    assert (shapes["w1"], shapes["b1"], shapes["w2"]) == ([8192, 8192], [8192], [8192, 8192])

    plan = kerf_json(f"plan {flags} --mode forward")
    all_reduce_bytes = 2 * 3 / 4 * 4096 * 8192 * 2
    assert 0 < plan["communication_bytes"] <= 1.01 * all_reduce_bytes


@pytest.mark.parametrize("scheme", ["1d", "auto"])
def test_a_transformer_gets_megatrons_layout_with_a_split_vocabulary(scheme):
    flags = f"--cluster h100:8 --batch 8 --seq 4096 --layout tp=8,micro=1,scheme={scheme}"
    plan = kerf_json(f"plan llama3-8b {flags}")
    shapes = local_shapes(plan)
    assert shapes["model.embed_tokens.weight"] == shapes["lm_head.weight"] == [16032, 4096]
    for name, shape in {
        "self_attn.q_proj": [512, 4096],
        "self_attn.k_proj": [128, 4096],
        "self_attn.v_proj": [128, 4096],
        "self_attn.o_proj": [4096, 512],
        "mlp.gate_proj": [1792, 4096],
        "mlp.up_proj": [1792, 4096],
        "mlp.down_proj": [4096, 1792],
    }.items():
        assert shapes[f"model.layers.5.{name}.weight"] == shape
    # Four all-reduces in each layer, one for the embedding and one for the head.
    all_reduce_bytes = 2 * 7 / 8 * (8 * 4096) * 4096 * 2
    assert plan["communication_bytes"] <= 1.01 * (4 * 32 + 2) * all_reduce_bytes


def test_local_shapes_are_in_the_checkpoints_terms():
    flags = "gpt2 --cluster cpu:2 --batch 2 --layout tp=2"
    weights = kerf_json(f"estimate {flags}")["parameters"]
    fused = "transformer.h.0.attn.c_attn"
    assert weights[f"{fused}.weight"] == {"shape": [768, 2304], "local_shape": [768, 1152]}
    assert weights["transformer.wte.weight"]["local_shape"] == [25129, 768]
    assert "lm_head.weight" not in weights
    assert re.search(r"wte.weight .*\[25129, 768\] +padded", kerf(f"estimate {flags}").stdout)


def test_heads_that_do_not_divide_are_shown_as_padded():
    table = kerf("estimate gpt2 --cluster cpu:8 --batch 2 --layout tp=8").stdout
    [row] = [line for line in table.splitlines() if "c_attn.weight" in line]
    columns = int(re.findall(r"\d+", row)[-1])
    assert ("padded" in row) == (columns * 8 > 2304)


def test_key_heads_are_copied_when_there_are_fewer_than_devices():
    plan = kerf_json("estimate llama3-8b --cluster h100:16 --batch 2 --layout tp=16")
    shapes = local_shapes(plan)
    assert shapes["model.layers.0.self_attn.q_proj.weight"] == [256, 4096]
    assert shapes["model.layers.0.self_attn.k_proj.weight"] == [128, 4096]


@pytest.mark.parametrize("command", ["plan", "estimate"])
@pytest.mark.parametrize("chunks", [1, 2])
def test_every_layer_is_placed_once(command, chunks):
    write_json("config.json", TINY_LLAMA | {"num_hidden_layers": 30})
    plan = kerf_json(f"{command} . --cluster cpu:4 --batch 8 --layout pp=4,chunks={chunks}")
    stages = [int(layers) for layers in plan["layout"]["stages"].split("/")]
    assert (len(stages), sum(stages)) == (4 * chunks, 30)


@pytest.fixture(scope="module")
def big_plan():
    return kerf_json(f"plan {LLAMA_70B}")


def test_a_plans_terms_add_up(big_plan):
    layout = big_plan["layout"]
    assert (big_plan["format"], big_plan["version"], big_plan["fits"]) == ("kerf-plan", 1, True)
    assert layout["dp"] * layout["tp"] * layout["pp"] * layout["cp"] + layout["idle"] == 64
    assert sum(big_plan["time"].values()) == pytest.approx(big_plan["step_seconds"])
    assert sum(big_plan["memory"].values()) == big_plan["peak_bytes"] <= 79.1 * GIB
    assert 0.2 < big_plan["utilisation"] < 0.8
    times = [plan["step_seconds"] for plan in [big_plan, *big_plan["alternatives"]]]
    assert len(times) > 1
    assert times == sorted(times)


def test_a_layout_can_be_given_back_as_pins(big_plan):
    for plan in (big_plan, big_plan["alternatives"][-1]):
        again = kerf_json(f"plan {LLAMA_70B} --layout {as_pins(plan['layout'])}")
        assert {key: again[key] for key in ("layout", "step_seconds", "peak_bytes")} == {
            key: plan[key] for key in ("layout", "step_seconds", "peak_bytes")
        }


def test_the_table_has_what_a_person_acts_on():
    table = kerf(f"plan {LLAMA_70B} --layout tp=8,pp=4").stdout
    assert "70,553,706,496 parameters" in table
    for word in ("compute", "communication", "bubble", "tokens/s", "weights", "gradients"):
        assert word in table
    for word in ("optimizer", "activations", "reserved", "Stages", "Runners-up", "slower"):
        assert word in table


def test_when_nothing_fits_it_says_by_how_much_and_what_would():
    flags = "llama3-70b --cluster rtx4090:2 --batch 64 --seq 1024"
    result = kerf(f"plan {flags} --json -o plan.json", status=1)
    plan = json.loads(result.stdout)
    assert plan["fits"] is False
    assert plan["over_bytes"] == plan["peak_bytes"] - plan["cluster"]["device"]["memory"] > 0
    assert result.stderr.startswith("error: nothing fits")
    assert not Path("plan.json").exists()
    change = plan["would_fit"][0]["change"]
    assert change.startswith("--cluster rtx4090:")
    assert kerf_json(f"plan llama3-70b {change} --batch 64 --seq 1024")["fits"] is True
    assert kerf_json(f"estimate {flags} --layout tp=2")["fits"] is False


def test_activations_count_against_memory():
    flags = f"{example('mlp')} --cluster cpu:1 --batch 65536 --memory 256MiB"
    plan = kerf_json(f"plan {flags}")
    assert plan["layout"]["micro"] < 65536
    result = kerf(f"plan {flags} --layout micro=65536", status=1)
    assert "not pinned" in result.stderr


@pytest.mark.parametrize(
    "layout", ["dp=4", "tp=4,micro=2", "pp=4,micro=1", "dp=2,pp=2,schedule=gpipe"]
)
def test_an_executable_needs_no_more_memory_than_its_plan_says(layout):
    plan = kerf_json(f"compile tiny-llama --cluster cpu:4 --batch 8 --layout {layout} -o m.kerf")
    assert plan["executable"]["arena_bytes"] <= plan["peak_bytes"]


def sections_of(executable):
    sections = {name: data.tobytes() for name, data in load_file(executable).items()}
    # Only a search knows of other plans.
    return sections | {"plan": json.loads(sections["plan"]) | {"front": None}}


def test_compiling_a_plan_equals_compiling_its_flags():
    flags = "--cluster cpu:4 --batch 8 --seq 16 --optimizer sgd --padded --top 1"
    kerf(f"plan tiny-llama {flags} -o plan.json")
    kerf("compile tiny-llama --plan plan.json -o planned.kerf")
    kerf(f"compile tiny-llama {flags} -o direct.kerf")
    assert sections_of("planned.kerf") == sections_of("direct.kerf")
    kerf(f"compile tiny-llama {flags} --plan plan.json -o both.kerf")


def test_dropout_gets_a_note():
    assert "dropout" in kerf("plan gpt2 --cluster cpu:1 --batch 1 --json").stderr
    assert kerf("plan tiny-llama --cluster cpu:1 --batch 1").stderr == ""
