"""The PyTorch side of step.py: a model from transformers, with fused AdamW in f32.

A layout is a function that cuts the model for this rank. It returns what holds the rank's
parameters, and a function that finds their gradients and the rank's share of the loss.
"""

import os
import re
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import distributed
from torch.distributed import fsdp, pipelining, tensor
from torch.distributed.tensor import parallel

# Loaded here once, rather than in each process that is forked from this one.
from transformers import GPT2LMHeadModel, LlamaForCausalLM

from workloads import INPUTS, LEARNING_RATE, Mode, Step, Workload

type Cut = tuple[Any, Callable[[], float]]

MODELS = {"gpt2": GPT2LMHeadModel, "llama": LlamaForCausalLM}
MICRO_BATCHES = 4

transformers.logging.disable_progress_bar()


def write_files(workload: Workload, folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**workload.config, use_cache=False)
    MODELS[config.model_type](config).save_pretrained(folder)
    tokens = torch.randint(config.vocab_size, (workload.batch, workload.sequence))
    save_file({"input_ids": tokens}, folder / INPUTS)


def loss_of(logits: Any, tokens: Any) -> Any:
    # Slicing the logits instead would copy them.
    labels = tokens.roll(-1, 1)
    labels[:, -1] = -100
    return torch.nn.functional.cross_entropy(logits.flatten(end_dim=1), labels.flatten())


def whole(model: Any, tokens: Any, mode: Mode) -> Cut:
    def forward() -> Any:
        return loss_of(model(input_ids=tokens).logits, tokens)

    compute = torch.compile(forward) if mode.compiles else forward

    def differentiate() -> float:
        loss = compute()
        loss.backward()
        return float(loss.item()) / mode.ranks

    return model, differentiate


def own_rows(tokens: Any, mode: Mode) -> Any:
    return tokens.chunk(mode.ranks)[distributed.get_rank()]


def ddp(model: Any, tokens: Any, mode: Mode) -> Cut:
    replica = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    return whole(replica, own_rows(tokens, mode), mode)


def fsdp2(model: Any, tokens: Any, mode: Mode) -> Cut:
    mesh = tensor.init_device_mesh("cpu", (mode.ranks,))
    for layer in model.model.layers:
        fsdp.fully_shard(layer, mesh=mesh)
    return whole(fsdp.fully_shard(model, mesh=mesh), own_rows(tokens, mode), mode)


def dtensor(model: Any, tokens: Any, mode: Mode) -> Cut:
    """Megatron's layout, with the head and its loss split too."""
    columns, rows = parallel.ColwiseParallel, parallel.RowwiseParallel
    by_columns = ("self_attn.[qkv]", "mlp.gate", "mlp.up")
    plan = {f"model.layers.*.{name}_proj": columns() for name in by_columns}
    plan |= {f"model.layers.*.{name}_proj": rows() for name in ("self_attn.o", "mlp.down")}
    plan["lm_head"] = columns(output_layouts=tensor.Shard(-1), use_local_output=False)
    parallel.parallelize_module(model, tensor.init_device_mesh("cpu", (mode.ranks,)), plan)
    _, differentiate = whole(model, tokens, mode)
    return model, parallel.loss_parallel()(differentiate)


def pipeline(model: Any, tokens: Any, mode: Mode) -> Cut:
    """Equal numbers of layers in each stage, under 1F1B."""
    rank, body = distributed.get_rank(), model.model
    is_first, is_last = rank == 0, rank == mode.ranks - 1
    depth = len(body.layers) // mode.ranks
    body.layers = body.layers[rank * depth : (rank + 1) * depth]
    if not is_first:
        body.embed_tokens = None
    if not is_last:
        body.norm = model.lm_head = torch.nn.Identity()
    part = torch.nn.ModuleList([model])
    part.forward = lambda x: model(**{"input_ids" if is_first else "inputs_embeds": x}).logits
    stage = pipelining.PipelineStage(part, rank, mode.ranks, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, MICRO_BATCHES, loss_fn=loss_of)

    def differentiate() -> float:
        losses: list[Any] = []
        inputs = [tokens] if is_first else []
        target = tokens if is_last else None
        schedule.step(*inputs, target=target, losses=losses, return_outputs=False)
        return float(sum(loss.item() for loss in losses)) / MICRO_BATCHES

    return part, differentiate


LAYOUTS = {layout.__name__: layout for layout in (whole, ddp, fsdp2, dtensor, pipeline)}


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024


def serve(folder: Path, mode: Mode, rank: int, store: Path, requests: Connection) -> None:
    """Answers each number with so many steps and the peak memory, until it is sent 0."""
    torch.set_num_threads(mode.threads)
    if mode.ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", store.as_uri(), rank=rank, world_size=mode.ranks)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).train()
    model, differentiate = LAYOUTS[mode.layout](
        model, load_file(folder / INPUTS)["input_ids"], mode
    )
    # One fused call cannot take both kinds of tensor.
    groups = [
        [weight for weight in model.parameters() if isinstance(weight, tensor.DTensor) == is_split]
        for is_split in (False, True)
    ]
    optimizer = torch.optim.AdamW(
        [{"params": group} for group in groups if group], lr=LEARNING_RATE, fused=True
    )

    def step() -> Step:
        start = time.perf_counter()
        loss = differentiate()
        optimizer.step()
        optimizer.zero_grad()
        if mode.ranks > 1:
            distributed.barrier()
        return Step(loss, time.perf_counter() - start)

    while count := requests.recv():
        requests.send(([step() for _ in range(count)], peak_bytes()))
    if mode.ranks > 1:
        distributed.destroy_process_group()
