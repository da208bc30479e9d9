"""Kerf from Python: export a PyTorch module, then plan, compile, run and verify it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerf.commands import calibrate, compile, estimate, export_plan, plan, run, sweep, verify
from kerf.dtensor import dtensor_config
from kerf.errors import (
    DoesNotFitError,
    ExportError,
    ExportWarning,
    FailedError,
    InputError,
    KerfError,
    NotFiniteError,
    UnsupportedOpsError,
)
from kerf.installation import prefix
from kerf.model import Model, load
from kerf.results import Cluster, Executable, Json, Plan, Settings, Step, Sweep, Verification

if TYPE_CHECKING:
    import torch

__version__ = "0.1.0"

__all__ = [
    "Cluster",
    "DoesNotFitError",
    "Executable",
    "ExportError",
    "ExportWarning",
    "FailedError",
    "InputError",
    "KerfError",
    "Model",
    "NotFiniteError",
    "Plan",
    "Settings",
    "Step",
    "Sweep",
    "UnsupportedOpsError",
    "Verification",
    "calibrate",
    "compile",
    "estimate",
    "export",
    "export_plan",
    "load",
    "parallelize",
    "plan",
    "prefix",
    "run",
    "sweep",
    "verify",
]


def export(
    module: "torch.nn.Module",
    example_inputs: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    batch: Mapping[str, int | None] | None = None,
    sequence: Mapping[str, int | None] | None = None,
) -> Path:
    """Writes `folder`/model.mlir and, unless the module is on the meta device, model.safetensors.

    `example_inputs` are the keyword arguments of `forward`. Its tensors become the model's inputs,
    and its other values are fixed. `batch` and `sequence` say, for some of the inputs, which
    dimension that is, or None if the input has none. The folder, which is returned, is a model and
    its weights for every command.
    """
    # Importing torch takes seconds, which the commands do not need.
    from kerf.pytorch.export import export_module

    export_module(module, example_inputs, Path(folder), batch or {}, sequence or {})
    return Path(folder)


def parallelize[Module: "torch.nn.Module"](
    module: Module, plan: Plan | Settings | Json | str | os.PathLike[str]
) -> Module:
    """Splits `module` in place as the plan says, with DTensor and FSDP, and returns it.

    Every rank of the default process group calls it. `plan` is a plan, its file, or what
    `kerf export --to dtensor` printed. Raises InputError for what DTensor cannot express.
    """
    from kerf.dtensor.placement import apply_config

    apply_config(module, dtensor_config(plan))
    return module
