"""A module's parameters and buffers: what is tied, what is saved, and how it is drawn."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch


@dataclass
class Stored:
    """A tensor of the module, with all the names that it has there."""

    tensor: torch.Tensor
    kind: Literal["trained", "frozen", "buffer"]
    names: list[str] = field(default_factory=list)
    # Whether a checkpoint has it.
    persistent: bool = True

    @property
    def name(self) -> str:
        return self.names[0]

    @cached_property
    def initializer(self) -> tuple[str, float]:
        """For a run without --weights: values like its own, or else like those of its kind."""
        x = self.tensor.detach()
        if x.is_meta:
            if x.dim() > 1:
                return "normal", 1 / math.sqrt(x.shape[1:].numel())
            return "constant", float(self.name.endswith(("weight", "scale", "gamma", "var")))
        sample = x.flatten()[:: 1 + x.numel() // 2**16].double().nan_to_num(0, 0, 0)
        mean, deviation = float(sample.mean()), float(sample.std(correction=0))
        if deviation <= abs(mean) or self.kind == "buffer":
            return "constant", float(f"{mean:.3g}")
        return "normal", float(f"{deviation:.3g}")


def find_stored(module: torch.nn.Module) -> dict[str, Stored]:
    """By every name. Names that share their elements share a `Stored`."""
    saved = module.state_dict(keep_vars=True).keys()
    by_place: dict[object, Stored] = {}
    by_name = {}
    for name, x in (
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ):
        is_parameter = isinstance(x, torch.nn.Parameter)
        # Two Parameters over one storage are tied too, if they read it alike.
        place = (x.untyped_storage()._cdata, x.storage_offset(), x.shape, x.stride(), is_parameter)
        kind = "buffer" if not is_parameter else "trained" if x.requires_grad else "frozen"
        stored = Stored(x, kind, persistent=is_parameter or name in saved)  # type: ignore[arg-type]
        by_name[name] = by_place.setdefault(place, stored)
        by_name[name].names.append(name)
    return by_name


def find_untied(stored: Iterable[Stored]) -> list[str]:
    """Trained parameters that start at one place but are not one, as with `Parameter(w.T)`."""
    by_start: dict[object, list[str]] = {}
    for each in stored:
        if each.kind == "trained" and (x := each.tensor).numel():
            start = x.untyped_storage()._cdata, x.storage_offset()
            by_start.setdefault(start, []).append(each.name)
    return [name for names in by_start.values() if len(names) > 1 for name in names]


def initial_values(module: torch.nn.Module, name: str) -> torch.Tensor | None:
    """The values of a buffer on the meta device, from the code that would give it them.

    A model that is built there must initialise itself once it has real memory: PyTorch's convention
    is `reset_parameters`, and that of transformers is `_init_weights`. They run on a copy of the
    buffer's owner whose parameters stay on the meta device.
    """
    path, _, attribute = name.rpartition(".")
    parts = path.split(".") if path else []
    lineage = [module.get_submodule(".".join(parts[:i])) for i in range(len(parts), -1, -1)]
    tensors = (*lineage[0].parameters(), *lineage[0].buffers())
    if not all(x.is_meta for x in tensors):
        return None
    attempts = []
    # Elements that the code leaves alone differ between the two.
    for filler in (0, 1):
        owner = copy.deepcopy(lineage[0])
        for key, buffer in list(owner.named_buffers(recurse=False)):
            owner._buffers[key] = torch.full_like(buffer, filler, device="cpu")
        with torch.no_grad(), torch.device("cpu"), torch.random.fork_rng([]):
            if hasattr(owner, "reset_parameters"):
                owner.reset_parameters()
            elif parent := next((m for m in lineage if hasattr(m, "_init_weights")), None):
                parent._init_weights(owner)
        attempts.append(getattr(owner, attribute))
    return attempts[0] if not attempts[0].is_meta and torch.equal(*attempts) else None
