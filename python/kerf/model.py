"""An executable in this process, for a training loop of one's own."""

import contextlib
import numbers
import os
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from kerf.commands import File, Tensors, save_tensors
from kerf.errors import InputError
from kerf.installation import binding
from kerf.results import Step

# A tensor of PyTorch, or an array of NumPy.
type Tensor = Any
# By the names of the model's inputs, or in the order of `Model.inputs`.
type Batch = Mapping[str, Tensor] | Sequence[Tensor] | Tensor


def load(
    executable: File,
    *,
    weights: Tensors | None = None,
    resume: File | None = None,
    seed: int | None = None,
    threads: int | None = None,
) -> "Model":
    """This process's rank of an executable. The keywords are the flags of `kerf run`."""
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= seed < 2**63):
        raise InputError(f"seed is {seed!r}, but needs a whole number from 0 to 2**63 - 1")
    # To the C API an empty path is none, and training would start from drawn weights.
    for name, path in {"weights": weights, "resume": resume}.items():
        if path == "":
            raise InputError(f"{name} is an empty path; name a file or folder, or leave it out")
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(weights, Mapping):
            weights = save_tensors(weights, Path(scratch, "weights"))
        paths = (os.fspath(path or "") for path in (executable, weights, resume))
        return Model(binding().Model(*paths, seed, threads or 0))


class Model:
    """All ranks make the same calls, each with the whole batch, and get the same results."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self._owner = os.getpid(), threading.get_ident()
        state = native.state()
        self.rank: int = state.rank
        self.ranks: int = state.ranks
        self.batch_rows: int = state.batch_rows
        # Those that have no default.
        self.inputs: tuple[str, ...] = tuple(state.inputs)

    @property
    def steps_taken(self) -> int:
        """Since the start of training, so with those before a resumed checkpoint."""
        return int(self._open().state().steps_taken)

    def step(
        self,
        batch: Batch,
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
        weight_decay_on: Literal["all", "matrices"] | None = None,
        clip: float | None = None,
    ) -> Step:
        """Trains on one batch. A setting that is left out is what `kerf run` would use."""
        settings = self._open().state().defaults
        for name, value in {"lr": lr, "weight_decay": weight_decay, "clip": clip}.items():
            if value is not None:
                setattr(settings, name, float(value))
        if weight_decay_on not in {None, "all", "matrices"}:
            raise InputError(f"weight_decay_on is {weight_decay_on!r}, but needs all or matrices")
        if weight_decay_on:
            settings.decays_vectors = weight_decay_on == "all"
        start = time.perf_counter()
        result = self._call(self._native.step, batch, settings)
        line = {"step": self.steps_taken, "loss": result.loss, "lr": settings.lr}
        return Step.read(
            line | {"gradient_norm": result.gradient_norm, "seconds": time.perf_counter() - start}
        )

    def evaluate(self, batch: Batch) -> float:
        """The loss, without dropout or an update."""
        return float(self._call(self._open().evaluate, batch))

    def forward(self, batch: Batch) -> dict[str, Any]:
        """The results of an executable in forward mode: PyTorch's tensors if the batch has any."""
        outputs: dict[str, Any] = self._call(self._open().forward, batch)
        if not any(hasattr(x, "detach") for x in self._by_name(batch).values()):
            return outputs
        import torch

        return {name: torch.from_numpy(x) for name, x in outputs.items()}

    def save(self, folder: File) -> None:
        """Writes a checkpoint, for `resume`, `weights` and `from_pretrained`."""
        self._open().save(os.fspath(folder))

    def close(self) -> None:
        """Frees its memory now."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Any:
        if self._native is None:
            raise InputError("the model is closed")
        if self._owner != (os.getpid(), threading.get_ident()):
            raise InputError("a model is used only by the process and thread that loaded it")
        return self._native

    def _call(self, method: Callable[..., Any], batch: Batch, *more: object) -> Any:
        try:
            arrays = _arrays(self._by_name(batch))
        except InputError:
            # The other ranks wait to hear of this one's batch.
            with contextlib.suppress(InputError):
                method({}, *more)
            raise
        return method(arrays, *more)

    def _by_name(self, batch: Batch) -> Mapping[str, Tensor]:
        if isinstance(batch, Mapping):
            return batch
        tensors = batch if isinstance(batch, list | tuple) else [batch]
        # A second tensor for a language model could be its labels, shifted or not, or its mask.
        if len(tensors) != len(self.inputs) or not all(hasattr(x, "shape") for x in tensors):
            raise InputError(
                "a batch is a dict of tensors by input name, or else one tensor for each of: "
                + ", ".join(self.inputs)
            )
        return dict(zip(self.inputs, tensors, strict=True))


def _arrays(batch: Mapping[str, Tensor]) -> dict[str, Any]:
    """Dense tensors in the host's memory. An example's other arguments were fixed by export."""
    import numpy as np

    arrays = {}
    for name, value in batch.items():
        # Files of tokens have unsigned types that the C API lacks, so those are widened.
        if hasattr(value, "detach"):
            tensor = value.detach().cpu().contiguous()
            is_unsigned = not tensor.is_signed() and tensor.element_size() > 1
            arrays[name] = tensor.long() if is_unsigned else tensor
        elif not isinstance(value, str | numbers.Number | None) or isinstance(value, np.generic):
            try:
                array = np.asarray(value, order="C")
            except ValueError as error:
                raise InputError(f"the batch: '{name}' is no tensor: {error}") from None
            if array.dtype.kind not in "biuf":
                raise InputError(f"the batch: '{name}' holds {array.dtype}, but needs numbers")
            wanted = np.int64 if array.dtype.kind == "u" else array.dtype.newbyteorder("=")
            arrays[name] = array.astype(wanted, copy=False)
    return arrays
