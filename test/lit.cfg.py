"""Runs every .mlir file under test/ with kerf-opt and FileCheck from PATH."""

import os
from pathlib import Path

import lit.formats

config = globals()["config"]
config.name = "Kerf"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs", "e2e"]
config.test_source_root = str(Path(__file__).parent)

checkout = Path(__file__).parent.parent
config.test_exec_root = str(Path(os.environ.get("KERF_BUILD", checkout / "build"), "test", "lit"))
config.substitutions.append(("%examples", str(checkout / "examples")))
