"""Kerf, installed in each way, works outside the checkout and without its build folder."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from harness import kerf
from pages import ROOT, follow, losses_in, shell

BUILD = Path(shutil.which("kerf")).parents[1]
BUILD_SECONDS = 7200
FIND_PREFIX = "python -c 'import kerf; print(kerf.prefix())'"
USE = """
kerf plan llama3-8b --cluster h100:8 --batch 8 --layout dp=8 --top 1
kerf plan tiny-llama --cluster cpu:2 --batch 2 --seq 4 --layout tp=2 -o plan.json
kerf compile tiny-llama --plan plan.json -o tiny.kerf
kerf compile tiny-llama --batch 2 --seq 4 --stop-after import | kerf-opt --kerf-prepare -o out.mlir
printf '\\1\\2\\3\\4\\1\\2\\3\\4' > tokens
kerf run tiny.kerf --data tokens --data-type uint8
mpirun -n 2 --oversubscribe kerf-run tiny.kerf --data tokens --data-type uint8
python -c '
import kerf
model = kerf.load(kerf.compile("tiny-llama", "one.kerf", cluster="cpu:1", batch=2, seq=4))
print("loss", model.step({"input_ids": [[1, 2, 3, 4]] * 2}).loss, kerf.__file__, kerf.prefix())'
"""


@pytest.fixture(autouse=True)
def _without_the_checkout(monkeypatch):
    folders = (x for x in os.environ["PATH"].split(os.pathsep) if Path(x) != BUILD / "bin")
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    monkeypatch.delenv("PYTHONPATH", raising=False)


def use(prefix, monkeypatch):
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
    assert shutil.which("kerf") == str(prefix / "bin/kerf")
    printed = shell(USE).stdout
    losses = losses_in(printed)
    assert losses == pytest.approx([losses[0]] * 3, abs=1e-3)
    assert printed.splitlines()[-1].count(str(prefix)) == 2


@pytest.fixture
def installed(tmp_path, monkeypatch):
    shell(f"cmake --install {shlex.quote(str(BUILD))} --prefix first")
    prefix = Path("first").rename(tmp_path / "moved")
    monkeypatch.setenv("PYTHONPATH", str(next(prefix.glob("lib/python3*/site-packages"))))
    yield prefix
    shutil.rmtree(prefix)


def test_cmake_installs_the_tools_and_a_package_that_can_be_moved(installed, monkeypatch):
    use(installed, monkeypatch)
    first, _, last = losses_in(follow("own-loop.md"))
    assert last < first
    paths = shell("readelf -d moved/bin/* moved/lib/*.so build/train; cat moved/lib/cmake/Kerf/*")
    assert not re.search(f"{re.escape(str(BUILD))}|{re.escape(str(ROOT))}/", paths.stdout)

    version = re.escape(kerf("--version").stdout.split()[1])
    for tool in ("kerf-run", "kerf-opt"):
        assert re.search(f"{tool} {version}\n", shell(f"{tool} --version").stdout)
    for file in ("pyproject.toml", "conda/recipe.yaml", "python/kerf/__init__.py"):
        assert re.search(rf'version_* ?[=:] "{version}"', (ROOT / file).read_text()), file


@pytest.mark.long
def test_a_pass_is_built_with_the_installed_headers(installed, monkeypatch):
    monkeypatch.setenv("PATH", str(installed / "bin"), prepend=os.pathsep)
    assert "Passed: 1" in follow("write-a-pass.md")


@pytest.fixture
def clone(tmp_path):
    shell(f"git clone --quiet {shlex.quote(str(ROOT))} clone")
    return tmp_path / "clone"


@pytest.mark.long
@pytest.mark.parametrize(
    "commands",
    [
        "pip install ./clone",
        'pip install "git+file://$PWD/clone"',
        "pip wheel --no-deps -w dist ./clone; rm -rf clone; pip install dist/kerf_mlir-*.whl",
    ],
    ids=["checkout", "git", "wheel"],
)
def test_pip(commands, clone, tmp_path, monkeypatch):
    shell(f"{shlex.quote(sys.executable)} -m venv venv")
    shell(f"source venv/bin/activate; {commands}; rm -rf clone", timeout=BUILD_SECONDS)
    use(tmp_path / "venv", monkeypatch)
    shell(f"PYTHONPATH={shlex.quote(str(ROOT))}/python kerf --version")
    monkeypatch.setenv("CMAKE_PREFIX_PATH", shell(FIND_PREFIX).stdout.strip())
    assert len(losses_in(follow("own-loop.md"))) == 3


@pytest.mark.long
@pytest.mark.skipif(
    not (shutil.which("rattler-build") and shutil.which("micromamba")),
    reason="it needs rattler-build and micromamba",
)
def test_conda(clone, tmp_path, monkeypatch):
    shell(
        """
        rattler-build build --recipe clone/conda/recipe.yaml --output-dir channel
        micromamba create --yes --prefix "$PWD/env" -c "$PWD/channel" -c conda-forge kerf-mlir
        rm -rf clone channel
        """,
        timeout=BUILD_SECONDS,
    )
    monkeypatch.setenv("PATH", os.defpath)
    use(tmp_path / "env", monkeypatch)
