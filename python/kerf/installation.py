"""Finds the tools and the runtime that belong to this copy of the package."""

import functools
import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from kerf.errors import FailedError


def prefix() -> Path:
    """The folder that has Kerf's bin/, lib/ and include/, as CMAKE_PREFIX_PATH takes it."""
    # pip leaves it in the package, which has two folders if it was installed as editable.
    for folder in sys.modules["kerf"].__path__:
        if Path(folder, "native").is_dir():
            return Path(folder, "native")
    package = Path(__file__).resolve().parent
    # `cmake --install` leaves the package in PREFIX/lib/python3.N/site-packages.
    if package.parent.name == "site-packages":
        return package.parents[3]
    # A checkout's package belongs to the build folder on PATH.
    for folder in os.get_exec_path():
        if Path(folder, "../lib/cmake/Kerf").is_dir():
            return Path(folder, "..").resolve()
    raise FailedError("the kerf command is not on PATH; run Python with `./dev exec`")


@functools.cache
def binding() -> Any:
    """The module of Binding.cpp."""
    path = prefix() / "lib" / "_kerf.abi3.so"
    spec = importlib.util.spec_from_file_location("_kerf", path)
    if not (spec and spec.loader and path.exists()):
        raise FailedError(f"{path} is missing; build Kerf with KERF_WITH_PYTHON=ON")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start_tool() -> NoReturn:
    """A wheel's commands become the tool that has their name."""
    # PYTHONPATH may have put a checkout's package before the wheel's.
    from importlib.metadata import distribution

    tool = str(distribution("kerf-mlir").locate_file(f"kerf/native/bin/{Path(sys.argv[0]).name}"))
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [tool, *sys.argv[1:]])
