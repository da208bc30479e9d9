"""The hand-written models, the demo, and `kerf verify`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from graphs import assert_tensors_close
from harness import EXAMPLES, example, kerf, kerf_json, losses_of, on_cpus, refused


@pytest.mark.parametrize(
    ("width", "layout"), [(1024, "dp=2,pp=2"), (5, "tp=2"), (5, "tp=4,scheme=2d")]
)
def test_the_mlp_matches_pytorch(width, layout):
    Path("mlp").mkdir()
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("mlp/model.mlir").write_text(text.replace("1024", str(width)))
    torch.manual_seed(0)
    shapes = {"w1": (256, width), "b1": (width,), "w2": (width, 256), "b2": (256,)}
    weights = {name: 0.05 * torch.randn(shape) for name, shape in shapes.items()}
    inputs = {"x": torch.randn(6, 256), "target": torch.randn(6, 256)}
    save_file(weights, "mlp/model.safetensors")
    save_file(inputs, "inputs.safetensors")

    w1, b1, w2, b2 = (weight.requires_grad_() for weight in weights.values())
    optimizer, expected = torch.optim.SGD(weights.values(), lr=0.5), []
    for _ in range(3):
        y = torch.nn.functional.gelu(inputs["x"] @ w1 + b1) @ w2 + b2
        loss = torch.nn.functional.mse_loss(y, inputs["target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())

    kerf(f"compile mlp --batch 6 --optimizer sgd {on_cpus(layout)} -o mlp.kerf")
    flags = "--weights mlp --inputs inputs.safetensors --steps 3 --lr 0.5 --save out"
    assert losses_of(f"mlp.kerf {flags}") == pytest.approx(expected, rel=1e-5)
    assert_tensors_close(load_file("out/model.safetensors"), weights, 1e-5)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("mlp", on_cpus("dp=2,tp=2,pp=2") + " --batch 12"),
        ("mlp", on_cpus("tp=3") + " --mode forward"),
        ("mlp", on_cpus("tp=2") + " --dtype bf16"),
        ("transformer", on_cpus("tp=2,pp=2,micro=1")),
        ("transformer", on_cpus("dp=3,tp=2") + " --batch 6 --seq 9"),
        ("transformer", on_cpus("tp=3,sp=on")),
        ("transformer", on_cpus("cp=2,tp=4,scheme=2d")),
        ("classifier", on_cpus("pp=3,micro=2")),
        ("classifier", on_cpus("dp=2,pp=3,micro=1,zero=3,schedule=zero-bubble")),
        ("classifier", on_cpus("dp=2,tp=4")),
        ("pinned", "--cluster cpu:4"),
        ("pinned", on_cpus("dp=2,tp=4,scheme=auto,zero=1")),
        ("classifier", on_cpus("pp=3,tp=2") + " --mode forward"),
    ],
)
def test_a_cut_example_equals_the_whole(name, flags):
    verdict = kerf_json(f"verify {example(name)} {flags}")
    assert verdict["equal"] is True
    assert verdict["max_relative_error"] == max(verdict["relative_errors"].values())
    if "forward" in flags:
        output = {"mlp": "y", "classifier": "probabilities"}[name]
        assert verdict["relative_errors"].keys() == {output}
    else:
        assert len(verdict["relative_errors"]) >= 2


def test_a_parameter_may_be_pinned_outside_its_layer():
    text = (EXAMPLES / "pinned.mlir").read_text().replace("%rows, %columns", "%rows, %up")
    pinned = r"%stored\1 \2\n  %up\1 = graph.pin %stored\1 [{}, {y}] : !up"
    Path("outside.mlir").write_text(re.sub(r"%up(\d) (= graph.parameter .*)", pinned, text))
    outside, inside = (
        kerf_json(f"plan {model} --cluster cpu:4") for model in ("outside.mlir", example("pinned"))
    )
    for key in ("layout", "parameters", "peak_bytes", "communication_bytes"):
        assert outside[key] == inside[key]


def test_verify_compares_every_gradient_and_the_loss():
    flags = f"tiny-llama --batch 4 --seq 8 --padded {on_cpus('tp=2,pp=2')}"
    verdict = kerf_json(f"verify {flags}")
    assert verdict["relative_errors"].keys() == {"loss", *kerf_json(f"plan {flags}")["parameters"]}
    # The sums are in another order, so no error at all would mean that nothing was cut.
    assert 0 < verdict["max_relative_error"] < 1e-4


def test_verify_runs_a_plan_for_absent_gpus_on_cpu_ranks(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = kerf("verify tiny-llama --batch 4 --seq 8 --cluster h100:4 --layout tp=2,pp=2")
    assert "CPU ranks in f32" in result.stderr
    assert re.search(r"Result +equal", result.stdout)


def test_verify_never_calls_nan_equal(tmp_path, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    text = (EXAMPLES / "mlp.mlir").read_text()
    Path("nan.mlir").write_text(text.replace("graph.gelu", "graph.log"))
    verdict = kerf_json("verify nan.mlir --cluster cpu:2 --layout tp=2", status=1)
    assert verdict["equal"] is False
    assert verdict["worst"] in ("b1", "b2", "w1", "w2")
    assert not list(Path("scratch").glob("kerf-*"))


def test_verify_refuses_what_cannot_run_here():
    refused("verify tiny-llama --batch 128 --cluster h100:128 --layout dp=128", "128 CPU ranks")
    flags = "--batch 64 --seq 4096 --cluster h100:64 --layout tp=8,pp=8,micro=1"
    refused(f"verify llama3-70b {flags}", "would need")


def test_the_demo_learns():
    result = subprocess.run(
        [shutil.which("bash"), EXAMPLES / "demo.sh"], capture_output=True, text=True, check=True
    )
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[-1] < 0.6 * losses[0]
    assert Path("demo/trained/config.json").exists()


def test_the_recommender_beats_every_uniform_layout():
    model = f"{example('recommender')} --cluster h100:8"
    best = kerf_json(f"plan {model}")
    assert (best["layout"]["tp"], best["layout"]["scheme"]) == (8, "auto")
    local = {name: weight["local_shape"] for name, weight in best["parameters"].items()}
    towers = {f"tower.{i}": [512, 512] for i in range(6)}
    assert local == {"table": [250_000, 512], "items": [1250, 512], **towers}
    # What is not pinned is searched, so each is the best of its kind over all meshes and ZeRO.
    for pins in ["tp=1", "scheme=1d", "scheme=1d,sp=on", "scheme=2d", "scheme=2.5d", "scheme=3d"]:
        uniform = kerf_json(f"plan {model} --layout {pins} --top 1")
        assert uniform["step_seconds"] > 1.25 * best["step_seconds"], pins


def test_a_small_recommender_is_cut_so_too_and_equals_the_whole():
    text = (EXAMPLES / "recommender.mlir").read_text()
    for large, small in {"2000000": "20001", "32768": "1022", "512": "16", "10000": "999"}.items():
        text = text.replace(large, small)
    Path("small.mlir").write_text(text)
    flags = f"small.mlir {on_cpus('tp=4,scheme=auto')}"
    weights = kerf_json(f"plan {flags}")["parameters"]
    assert [weights[name]["local_shape"][0] for name in ("table", "tower.0")] == [5001, 16]
    assert kerf_json(f"verify {flags}")["equal"] is True
