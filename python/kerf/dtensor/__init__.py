"""Applies a plan to a PyTorch module. The modules in here import torch."""

import json
from pathlib import Path

from kerf.commands import File, export_plan
from kerf.errors import InputError
from kerf.results import Json, Plan, Settings


def dtensor_config(plan: Plan | Settings | Json | File) -> Json:
    """The mesh and the placements. Only a plan that is not exported yet needs the compiler."""
    if isinstance(plan, Plan | Settings):
        given = plan.json
    elif isinstance(plan, dict):
        given = plan
    else:
        try:
            given = dict(json.loads(Path(plan).read_text()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"cannot read a plan from {plan}: {error}") from None
    if given.get("format") == "kerf-export":
        if given["target"] != "dtensor":
            raise InputError(f"these settings are for {given['target']}; export --to dtensor")
        return dict(given["config"])
    if "mesh" in given:
        return given
    return export_plan(given if isinstance(plan, Settings) else plan, "dtensor").config or {}
