"""Writes a module's folder."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from kerf.errors import ExportError, ExportWarning
from kerf.pytorch.inputs import Dimensions, describe_inputs, with_two_rows
from kerf.pytorch.mlir import write_module
from kerf.pytorch.sizes import BATCH
from kerf.pytorch.tracing import trace
from kerf.pytorch.translation import Model, translate


def export_module(
    module: torch.nn.Module,
    examples: Mapping[str, Any],
    folder: Path,
    batch: Dimensions,
    sequence: Dimensions,
) -> None:
    if not isinstance(module, torch.nn.Module):
        raise ExportError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    if folder.exists() and not folder.is_dir():
        raise ExportError(f"{folder}: is a file, where the export needs a folder")
    model = _build(module, examples, batch, sequence)
    for message in model.warnings:
        warnings.warn(message, ExportWarning, stacklevel=3)
    try:
        _write(model, folder)
    except OSError as error:
        raise ExportError(f"cannot write {folder}: {error.strerror}") from error


def _write(model: Model, folder: Path) -> None:
    text = write_module(model.roots, model.graph.written)
    folder.mkdir(parents=True, exist_ok=True)
    if not any(tensor.is_meta for tensor in model.tensors.values()):
        tensors = _apart({name: x.detach().cpu().contiguous() for name, x in model.tensors.items()})
        _write_whole(
            folder / "model.safetensors", lambda path: save_file(tensors, path, {"format": "pt"})
        )
    _write_whole(folder / "model.mlir", lambda path: path.write_text(text))


def _build(
    module: torch.nn.Module, examples: Mapping[str, Any], batch: Dimensions, sequence: Dimensions
) -> Model:
    inputs, options = describe_inputs(module, examples, batch, sequence)
    if doubled := with_two_rows(inputs):
        try:
            traced = trace(module, doubled, options)
        except ExportError:
            pass
        else:
            model = translate(module, traced)
            if model.holds_for(BATCH, 1) and model.holds_for(BATCH, 3):
                return model
    return translate(module, trace(module, inputs, options))


def _apart(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """safetensors refuses tensors that are parts of one storage."""
    return {
        name: x if x.nbytes == x.untyped_storage().nbytes() else x.clone()
        for name, x in tensors.items()
    }


def _write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """The file appears whole or not at all, and a model that maps the old one keeps it."""
    pending = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        write(pending)
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)
