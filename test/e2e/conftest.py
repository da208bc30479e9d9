import functools
import os
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("graph_check", "graphs", "harness", "reference")

# Test files run side by side, so a thread that spins takes another test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def emulated_cuda(tmp_path_factory, monkeypatch):
    """Makes `on_cpus` and `check` compile for GPUs, and runs those in test/emulator."""
    tool = shutil.which("kerf-emulated")
    if not tool:
        pytest.skip("kerf-emulated is not built; it needs a CUDA toolkit")
    folder = tmp_path_factory.mktemp("bin")
    (folder / "kerf").symlink_to(tool)
    libraries = Path(tool).parents[1] / "test" / "emulator"
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(libraries), prepend=os.pathsep)
    monkeypatch.setenv("LD_PRELOAD", "libcuda.so.1")
    monkeypatch.setenv("UCX_MEM_EVENTS", "no")
    monkeypatch.setenv("KERF_TEST_PRESET", "a100")


# Importing transformers takes seconds, which only the files that use these fixtures should pay.


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """From the name of a tiny model to a folder with its config and random weights."""
    from reference import save_random_model
    from tiny_models import DEEP_MODELS, MODELS

    configs = MODELS | DEEP_MODELS
    return functools.cache(
        lambda name: save_random_model(tmp_path_factory.mktemp(name), configs[name])
    )


@pytest.fixture(scope="session")
def reference(saved, tmp_path_factory):
    """From the name of a tiny model to three steps of it in PyTorch."""
    from reference import Reference, random_ids
    from tiny_models import DEEP_MODELS, MODELS

    @functools.cache
    def make(name):
        # Ten rows in batches of four: the third step wraps around. No axis divides 17 tokens.
        inputs = {"input_ids": random_ids((MODELS | DEEP_MODELS)[name]["vocab_size"], 10, 17)}
        return Reference(saved(name), tmp_path_factory.mktemp("inputs"), inputs, batch=4)

    return make
