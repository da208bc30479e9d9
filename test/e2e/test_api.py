"""The runtime as a library. test/python/test_load.py holds its results to PyTorch's."""

import shlex
import shutil
from pathlib import Path

import pytest

from harness import kerf, on_cpus
from pages import ROOT, losses_in, shell

BUILD = Path(shutil.which("kerf")).parents[1]
TINY = "tiny-llama --batch 1 --seq 4"


def test_a_c_program_keeps_its_own_mpi_and_its_mistakes_are_refused():
    source, library = ROOT / "test/e2e/HostProgram.c", BUILD / "lib/libkerf.so"
    flags = ["-lmpi", f"-Wl,-rpath,{library.parent}"]
    shell(shlex.join(map(str, ["clang", f"-I{ROOT}/runtime/api", source, library, *flags])))
    kerf(f"compile {TINY} {on_cpus('pp=2')} -o m.kerf")
    shell("mpirun -n 2 --oversubscribe ./a.out m.kerf", timeout=200)


def test_the_library_shows_only_the_api():
    symbols = shell(f"llvm-nm -Dj --defined-only {shlex.quote(str(BUILD))}/lib/libkerf.so").stdout
    header = (ROOT / "runtime/api/kerf.h").read_text()
    assert symbols
    assert all(f"{symbol}(" in header for symbol in symbols.split())


def test_a_loop_runs_an_executable_for_gpus(emulated_cuda, monkeypatch):
    kerf(f"compile {TINY} {on_cpus('tp=1')} -o gpu.kerf")
    kerf(f"compile {TINY} --cluster cpu:1 -o cpu.kerf")
    Path("loop.py").write_text(
        "import kerf\nfor model in map(kerf.load, ['gpu.kerf', 'cpu.kerf']):\n"
        "    for lr in (1e-3, 0, 3e-3, 0):\n"
        "        print('loss', model.step({'input_ids': [[1, 2, 3, 4]]}, lr=lr).loss)"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    losses = losses_in(shell("python loop.py").stdout)
    assert losses[0] > losses[1] > losses[3]
    assert losses[:4] == pytest.approx(losses[4:], rel=1e-3)
