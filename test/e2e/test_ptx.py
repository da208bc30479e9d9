"""The kernels of whole models, as PTX and as ptxas assembles it. None of them runs here."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from harness import example, kerf_json, manifest_of

# A kernel that moves fewer bytes takes about as long as its launch.
LARGE_KERNEL_BYTES = 2**23
GPU_MODELS = {
    "llama3.2-1b": "llama3.2-1b --cluster h100:1 --batch 1 --seq 4096",
    "llama3-70b": "llama3-70b --cluster h100:64 --batch 128 --seq 4096 "
    "--layout dp=2,cp=2,tp=4,pp=4,sp=on,zero=3,micro=1",
    "gpt2": "gpt2 --cluster a100-80gb:8 --batch 16 --padded --layout dp=2,tp=2,pp=2",
    "qwen3-moe": "qwen3-30b-a3b --cluster h100:32 --batch 32 --seq 4096 "
    "--layout dp=32,ep=8,zero=1,recompute=full",
    "tiny-llama": "tiny-llama --cluster l40s:4 --batch 4 --dtype f32 --layout tp=4,scheme=2d",
    "classifier": f"{example('classifier')} --cluster b200:2 --mode forward --layout tp=2",
}


@functools.cache
def compile_to_ptx(name):
    plan = kerf_json(f"compile {GPU_MODELS[name]} -o model.kerf")
    assert plan["executable"]["target"] == "cuda"
    assert (
        plan["executable"]["arena_bytes"] + plan["memory"]["reserved_bytes"] <= plan["peak_bytes"]
    )
    return load_file("model.kerf")["code"].tobytes().decode(), manifest_of("model.kerf")


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("llama3.2-1b", "sm_90"),
        ("llama3-70b", "sm_90"),
        ("gpt2", "sm_80"),
        ("qwen3-moe", "sm_90"),
        ("tiny-llama", "sm_89"),
        ("classifier", "sm_100"),
    ],
)
def test_ptxas_assembles_every_kernel_without_spills(name, architecture):
    ptxas = shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")
    if not ptxas:
        pytest.skip("ptxas is not installed")
    ptx, manifest = compile_to_ptx(name)
    assert manifest["requirements"] == [architecture]
    Path("kernels.ptx").write_text(ptx)
    command = [ptxas, "-v", f"-arch={architecture}", "kernels.ptx", "-o", "kernels.cubin"]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    clean = report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert clean == ptx.count(".entry") == len(manifest["kernels"]), report


def access_sizes(body):
    """The bytes of each instruction that loads or stores global memory."""
    found = re.findall(r"\b(?:ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)\s", body)
    assert len(found) == len(re.findall(r"\b(?:ld|st)\.(?!param|shared)", body))
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


@pytest.mark.parametrize("name", ["llama3.2-1b", "gpt2", "qwen3-moe"])
def test_large_kernels_load_and_store_mostly_sixteen_bytes_at_a_time(name):
    """The narrower accesses are a row's scalars, its ends, or the narrower of two types."""
    ptx, manifest = compile_to_ptx(name)
    bodies = dict(re.findall(r"\.entry (\w+)\((.*?)\n}", ptx, re.S))
    large = [each for each in manifest["kernels"] if each["moved_bytes"] >= LARGE_KERNEL_BYTES]
    assert len(large) > 10
    for kernel in large:
        sizes = access_sizes(bodies[kernel["name"]])
        assert 16 * sizes.count(16) > sum(sizes) / 2, (kernel, sizes)
    assert "shfl.sync.bfly" in ptx
