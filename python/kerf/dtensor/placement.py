"""Lays a module's parameters out on the mesh of `kerf export --to dtensor`."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor
from torch.utils.checkpoint import checkpoint

from kerf.dtensor.computation import Computation
from kerf.errors import InputError
from kerf.results import Json


def apply_config(module: nn.Module, config: Json) -> None:
    """Everything is checked before the module changes, and before any rank waits for another."""
    sizes: dict[str, int] = config["mesh"]
    replicas = sizes["replicate"] * sizes["shard"]
    placements = _match_parameters(module, config["parameters"])
    layers = list(_find_layers(module))
    recomputed = _choose_recomputed(layers, config)
    if replicas > 1:
        _refuse_batch_statistics(module)
    _check_world(math.prod(sizes.values()))

    device = "cuda" if "nccl" in dist.get_backend() else "cpu"
    mesh = init_device_mesh(device, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
    _copy_from_first_rank(module, device)
    computation = None
    if sizes["tp"] > 1:
        _split_parameters(module, placements, mesh["tp"])
        _share_random_state(mesh["tp"])
        computation = Computation(mesh["tp"], config["sequence_parallel"])
        for each in module.modules():
            each.forward = computation.wrap(each.forward)
    for layer in recomputed:
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=False)
    # A layer that ran twice would fill a cache of keys twice.
    if recomputed and hasattr(getattr(module, "config", None), "use_cache"):
        module.config.use_cache = False
    if replicas > 1:
        axes = mesh["replicate", "shard"] if sizes["replicate"] > 1 else mesh["shard"]
        for unit in [*_sharing_nothing(layers, module), module]:
            fully_shard(unit, mesh=axes, reshard_after_forward=config["reshard_after_forward"])
            if computation:
                computation.spare_hooks(unit)
    elif not any(x.is_meta for x in module.parameters()):
        module.to(device)


def _check_world(ranks: int) -> None:
    if not dist.is_initialized():
        raise InputError("call torch.distributed.init_process_group before kerf.parallelize")
    if dist.get_world_size() != ranks:
        raise InputError(
            f"the plan is for {ranks} ranks, but the process group has {dist.get_world_size()}"
        )


def _match_parameters(module: nn.Module, planned: Json) -> dict[nn.Parameter, Placement]:
    """The placements on the tensor axis. A parameter that the plan does not use stays whole."""
    tensors = dict(module.named_buffers(remove_duplicate=False))
    tensors |= module.named_parameters(remove_duplicate=False)
    if planned.keys() - tensors.keys() and hasattr(module, "save_pretrained"):
        tensors = _as_saved(module, tensors) | tensors
    own = set(module.parameters())
    placements = {}
    for name, entry in planned.items():
        if name not in tensors:
            guess = "".join(f"; did you mean {x}?" for x in get_close_matches(name, tensors, n=1))
            raise InputError(f"the plan places {name}, which the module does not have{guess}")
        tensor = tensors[name]
        if isinstance(tensor, DTensor):
            raise InputError(f"{name} is a DTensor already; parallelize a whole module, once")
        if list(tensor.shape) != entry["shape"]:
            raise InputError(
                f"{name} is {entry['shape']} in the plan and {list(tensor.shape)} in the module"
            )
        shard = re.fullmatch(r"Shard\((\d+)\)", entry["tp"])
        if entry["tp"] != "Replicate()" and not (shard and int(shard[1]) < tensor.ndim):
            raise InputError(
                f"{name} has the placement {entry['tp']}, but needs Replicate(), "
                f"or Shard(DIM) with DIM below {tensor.ndim}"
            )
        if shard and tensor not in own:
            raise InputError(
                f"the plan splits {name}, which is no parameter of its own in the module; "
                "plan with tp=1"
            )
        if shard:
            placements[tensor] = Shard(int(shard[1]))
    return placements


def _as_saved(module: nn.Module, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A plan has a checkpoint's names, and transformers renames and joins some weights on loading.

    One that it has joined with others is given only as a shape.
    """
    from transformers.core_model_loading import revert_weight_conversion

    shapes = {name: torch.empty(x.shape, device="meta") for name, x in tensors.items()}
    originals = {shapes[name]: x for name, x in tensors.items()}
    saved = revert_weight_conversion(module, shapes)
    return {name: originals.get(x, x) for name, x in saved.items()}


def _find_layers(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost members of lists that are made of modules with parameters."""
    for child in module.children():
        is_member = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        is_called = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if is_member and is_called and any(list(x.parameters()) for x in child.children()):
            yield child
        else:
            yield from _find_layers(child)


def _choose_recomputed(layers: list[nn.Module], config: Json) -> list[nn.Module]:
    count, planned = config["recomputed_layers"], config["layers"]
    if count == 0 or len(layers) == planned:
        return layers[:count]
    if count == planned and layers:
        return layers
    raise InputError(
        f"the plan recomputes {count} of {planned} layers, but the module's lists "
        f"hold {len(layers)}; plan with --layout recompute=none"
    )


def _sharing_nothing(layers: list[nn.Module], module: nn.Module) -> list[nn.Module]:
    """FSDP gathers a parameter for one owner, so a layer that shares one is left to the root."""

    def count(owner: nn.Module) -> Counter[nn.Parameter]:
        return Counter(x for _, x in owner.named_parameters(remove_duplicate=False))

    everywhere = count(module)
    return [each for each in layers if all(everywhere[x] == n for x, n in count(each).items())]


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, each in module.named_modules():
        if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and each.training:
            raise InputError(
                f"{name} would take its statistics from one replica's rows; "
                "use SyncBatchNorm, or plan with dp=1"
            )


@torch.no_grad()  # type: ignore[untyped-decorator]
def _copy_from_first_rank(module: nn.Module, device: str) -> None:
    for tensor in (*module.parameters(), *module.buffers()):
        if not tensor.is_meta:
            moved = tensor.to(device).contiguous()
            dist.broadcast(moved, src=0)
            tensor.copy_(moved)


def _split_parameters(
    module: nn.Module, placements: dict[nn.Parameter, Placement], mesh: DeviceMesh
) -> None:
    """All become DTensors, since optimizers take only one kind. Tied ones stay tied."""

    @functools.cache
    def split(whole: nn.Parameter) -> nn.Parameter:
        placement = placements.get(whole, Replicate())
        pieces = distribute_tensor(whole.detach(), mesh, [placement], src_data_rank=None)
        return nn.Parameter(pieces, whole.requires_grad)

    for owner in module.modules():
        for name, whole in list(owner.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(owner, name, split(whole))


def _share_random_state(mesh: DeviceMesh) -> None:
    """The ranks that hold one value whole must drop the same elements of it."""
    for generator in [torch, torch.cuda] if mesh.device_type == "cuda" else [torch]:
        state = generator.get_rng_state().to(mesh.device_type)
        dist.broadcast(state, group=mesh.get_group(), group_src=0)
        generator.set_rng_state(state.cpu())
