"""What the search offers beyond the best layout: idle devices, the front, deadlines, frameworks."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from harness import EXAMPLES, as_pins, example, kerf, kerf_json, refused

LLAMA = "llama3-8b --batch 24 --seq 4096"


@pytest.mark.parametrize("devices", [6, 7, 24])
def test_any_number_of_devices_works_and_estimate_agrees(devices):
    flags = f"{LLAMA} --cluster h100:{devices}"
    plan = kerf_json(f"plan {flags}")
    layout = plan["layout"]
    assert layout["dp"] * layout["tp"] * layout["pp"] * layout["cp"] + layout["idle"] == devices
    assert plan["fits"]
    assert plan["complete"]
    again = kerf_json(f"estimate {flags} --layout {as_pins(layout)}")
    assert again["step_seconds"] == plan["step_seconds"]
    assert again["peak_bytes"] == plan["peak_bytes"]


def test_devices_stay_idle_when_that_is_faster_and_the_plan_says_so():
    flags = f"{example('mlp')} --cluster h100:7 --batch 16"
    plan, busy = kerf_json(f"plan {flags}"), kerf_json(f"plan {flags} --layout idle=0")
    assert plan["layout"]["idle"] > 0
    assert plan["step_seconds"] < busy["step_seconds"]
    assert " left unused" in kerf(f"plan {flags}").stdout


@pytest.mark.parametrize(
    ("pin", "axes"), [("zero=3", ("dp", "cp")), ("sp=on", ("tp",)), ("schedule=gpipe", ("pp",))]
)
def test_a_pin_gets_an_axis_to_act_on(pin, axes):
    plan = kerf_json(f"plan {example('mlp')} --cluster h100:8 --batch 16 --layout {pin}")
    assert any(plan["layout"][axis] > 1 for axis in axes)


def test_the_front_reaches_down_to_what_a_smaller_device_would_get():
    plan = kerf_json(f"plan {LLAMA} --cluster h100:8 --front")
    front = plan["front"]
    assert front[0]["step_seconds"] == plan["step_seconds"]
    assert len(front) > 3
    for faster, smaller in pairwise(front):
        assert faster["step_seconds"] <= smaller["step_seconds"]
        assert faster["peak_bytes"] > smaller["peak_bytes"]
    too_little = front[-1]["peak_bytes"] * 85 // 100
    kerf(f"plan {LLAMA} --cluster h100:8 --memory {too_little} --time-limit 2s", status=1)


def test_a_deadline_gives_the_best_so_far_and_says_so():
    flags = f"plan {LLAMA} --cluster h100:24"
    hurried = kerf_json(f"{flags} --time-limit 0s")
    assert hurried["fits"]
    assert not hurried["complete"]
    assert hurried["step_seconds"] >= kerf_json(flags)["step_seconds"]
    assert "before the time limit" in kerf(f"{flags} --time-limit 0s").stdout
    refused(f"{flags} --time-limit soon", "--time-limit soon")


def test_the_order_of_axes_decides_which_links_they_use():
    flags = f"estimate {LLAMA} --cluster h100:64 --layout dp=8,tp=8"
    inside, across = kerf_json(flags), kerf_json(f"{flags},order=tp/dp")
    assert across["layout"]["order"] == "pp/cp/tp/dp"
    assert across["communication_bytes"] == inside["communication_bytes"]
    assert across["step_seconds"] > inside["step_seconds"]
    refused(f"{flags},order=tp/tp", "names tp twice")
    refused(f"{flags},order=tp/db", "unknown axis 'db'")


def test_a_plan_for_a_framework_keeps_to_what_it_can_run_and_does_not_compile():
    flags = f"plan {LLAMA} --cluster h100:8 --framework megatron"
    plan = kerf_json(f"{flags} -o plan.json")
    assert plan["request"]["framework"] == "megatron"
    for found in (plan, *plan["alternatives"], *plan["front"]):
        assert found["layout"]["scheme"] == "1d"
        assert found["layout"]["schedule"] != "zero-bubble"
    refused(f"{flags} --layout tp=4,scheme=2d", "megatron", "scheme=2d")
    refused("compile llama3-8b --plan plan.json -o model.kerf", "megatron")


def test_a_grid_that_the_cluster_is_too_small_for_is_refused_with_one_that_fits():
    refused(f"plan {LLAMA} --cluster h100:4 --layout scheme=3d", "at least 8", "scheme=2d")


def test_a_plan_takes_what_its_estimate_does_when_groups_straddle_pods():
    pod = {"nodes": 3, "oversubscription": 8, "hop_time": "2 us"}
    cluster = {"format": "kerf-cluster", "version": 1, "preset": "h100", "devices": 48, "pod": pod}
    Path("pods.json").write_text(json.dumps(cluster))
    job = "llama3-8b --cluster pods.json --batch 3 --seq 32768"
    plan = kerf_json(f"plan {job} --layout tp=16,dp=3")
    again = kerf_json(f"estimate {job} --layout {as_pins(plan['layout'])}")
    assert again["step_seconds"] == pytest.approx(plan["step_seconds"], rel=1e-9)


def test_a_split_that_aligns_a_gemm_is_found():
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("odd.mlir").write_text(text.replace("1024", "32767").replace("256", "8192"))
    job = "odd.mlir --cluster h100:32 --batch 524288"
    split = kerf_json(f"estimate {job} --layout dp=16,tp=2,micro=16384,zero=1")
    assert split["fits"]
    assert kerf_json(f"plan {job} --top 1")["step_seconds"] <= split["step_seconds"]


def test_a_large_cluster_leaves_devices_idle_to_divide_the_batch():
    layout = kerf_json("plan llama3-8b --cluster h100:40 --batch 37 --seq 4096")["layout"]
    assert (layout["dp"], layout["idle"]) == (37, 3)


def test_ops_are_placed_for_less_memory_where_that_wins_and_the_layout_says_so():
    job = f"{example('recommender')} --cluster h100:8 --memory 3.25GiB"
    plan = kerf_json(f"plan {job}")
    assert plan["layout"]["thrift"] > 0
    assert plan["step_seconds"] <= kerf_json(f"plan {job} --layout scheme=auto")["step_seconds"]
    again = kerf_json(f"estimate {job} --layout {as_pins(plan['layout'])}")
    assert (again["step_seconds"], again["fits"]) == (plan["step_seconds"], True)


def test_zero_and_ep_must_nest():
    job = "mixtral-8x7b --cluster h100:48 --batch 48 --seq 2048"
    refused(f"estimate {job} --layout dp=12,tp=4,ep=4,zero=3,replicas=2", "replicas=2", "ep=4")
