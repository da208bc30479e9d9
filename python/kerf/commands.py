"""The `kerf` commands as functions. A keyword is the flag of that name: see docs/commands.md."""

import json
import numbers
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from kerf.errors import DoesNotFitError, FailedError, InputError
from kerf.installation import prefix
from kerf.results import Cluster, Executable, Json, Plan, Settings, Step, Sweep, Verification

type File = str | os.PathLike[str]
# A safetensors file, or tensors by name.
type Tensors = File | Mapping[str, Any]
type Pins = str | Mapping[str, int | str | Sequence[int]]
type Target = Literal["megatron", "torchtitan", "deepspeed", "nanotron", "dtensor"]


class Request(TypedDict, total=False):
    """The flags that plan, estimate, compile and verify share."""

    cluster: File
    network: str
    memory: str
    batch: int
    seq: int
    mode: Literal["train", "forward"]
    dtype: Literal["f32", "bf16"]
    optimizer: Literal["adamw", "sgd"]
    dropout: Literal["off", "config"]
    padded: bool
    capacity: float
    layout: Pins
    framework: File
    top: int
    time_limit: str


class Survey(Request, total=False):
    """With the flags that plan, estimate and sweep add."""

    report: File
    tokens: int | str
    price: float


class Questions(Survey, total=False):
    """With those that are for one cluster."""

    output: File | None
    trace: File
    against: Pins


class RunOptions(TypedDict, total=False):
    weights: Tensors
    inputs: Tensors
    data: File
    data_type: str
    eval_data: File
    eval_every: int
    eval_batches: int
    steps: int
    save: File
    save_every: int
    resume: File
    outputs: File
    gradients: File
    lr: float
    warmup: int
    schedule: Literal["constant", "cosine"]
    min_lr: float
    decay_steps: int
    weight_decay: float
    weight_decay_on: Literal["all", "matrices"]
    clip: float
    seed: int
    threads: int
    timeout: float | str
    profile: bool
    trace: File


class CalibrateOptions(TypedDict, total=False):
    cluster: File
    network: str
    timings: File
    ranks: int
    threads: int
    time_limit: str


def plan(model: File, *, front: bool = False, **request: Unpack[Questions]) -> Plan:
    """The fastest layout that fits. Raises DoesNotFitError if none does."""
    answer = _answer("plan", model, {**request, "front": front})
    if "sizes" in answer:
        raise InputError("kerf.plan takes one cluster; kerf.sweep compares several sizes")
    return Plan.read(answer)


def sweep(model: File, **request: Unpack[Survey]) -> Sweep:
    """The best plan at each size of a `cluster` such as h100:8..512, even if none fits."""
    answer = _answer("plan", model, request)
    if "sizes" not in answer:
        raise InputError("kerf.sweep takes a range of sizes, such as cluster='h100:8..512'")
    return Sweep.read(answer)


def estimate(model: File, **request: Unpack[Questions]) -> Plan:
    """Prices one layout, whether or not it fits."""
    return Plan.read(_answer("estimate", model, request))


def compile(
    model: File,
    output: File,
    *,
    plan: Plan | File | None = None,
    cpu: str | None = None,
    **request: Unpack[Request],
) -> Executable:
    """Writes an executable, for a plan that was made before or else for the best one."""
    with _as_file(plan) as file:
        answer = _answer("compile", model, {**request, "plan": file, "output": output, "cpu": cpu})
    return Executable(Path(output), answer["executable"]["arena_bytes"], Plan.read(answer))


def export_plan(plan: Plan | Json | File, to: Target) -> Settings:
    """`kerf export`: the plan as another framework's settings."""
    with _as_file(plan) as file:
        return Settings.read(_answer("export", file, {"to": to}))


def run(
    executable: File,
    *,
    on_step: Callable[[Step], object] | None = None,
    **options: Unpack[RunOptions],
) -> list[Step]:
    """Runs an executable on this machine. `on_step` sees each step as it ends."""
    steps = []

    def note(line: str) -> None:
        steps.append(Step.read(json.loads(line)))
        if on_step:
            on_step(steps[-1])

    status, message = _call("run", executable, options, note)
    if status != 0:
        raise FailedError(message)
    return steps


def verify(
    model: File,
    *,
    weights: Tensors | None = None,
    inputs: Tensors | None = None,
    seed: int | None = None,
    cpu: str | None = None,
    **request: Unpack[Request],
) -> Verification:
    """Compares the cut model with the whole one. A difference is an answer, not an error."""
    flags = {**request, "weights": weights, "inputs": inputs, "seed": seed, "cpu": cpu}
    return Verification.read(_answer("verify", model, flags))


def calibrate(output: File, **options: Unpack[CalibrateOptions]) -> Cluster:
    """Measures this machine, and writes a cluster file."""
    return Cluster(Path(output), _answer("calibrate", None, {**options, "output": output}))


@contextmanager
def _as_file(plan: Plan | Json | File | None) -> Iterator[File | None]:
    if not isinstance(plan, Plan | dict):
        yield plan
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "plan.json")
        path.write_text(json.dumps(plan.json if isinstance(plan, Plan) else plan))
        try:
            yield path
        except InputError as error:
            # That folder is gone by the time the message is read.
            raise InputError(str(error).replace(f"{scratch}/", "")) from None


def _answer(command: str, subject: File | None, flags: Mapping[str, Any]) -> Any:
    lines: list[str] = []
    status, message = _call(command, subject, flags, lines.append)
    answer = json.loads("".join(lines) or "{}")
    if status == 0 or "equal" in answer or "sizes" in answer:
        return answer
    if answer.get("fits") is False:
        raise DoesNotFitError(message, Plan.read(answer))
    raise FailedError(message)


def _call(
    command: str, subject: File | None, flags: Mapping[str, Any], on_line: Callable[[str], object]
) -> tuple[int, str]:
    """Gives the exit status, and the error if there was one. Notes go to standard error."""
    if not isinstance(subject, str | os.PathLike | None):
        raise InputError(
            f"kerf.{command} takes a path, not a {type(subject).__name__}; "
            "kerf.export writes a module's folder, and kerf.compile an executable"
        )
    program = os.fspath(prefix() / "bin" / "kerf")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in ("inputs", "weights"):
            if isinstance(tensors := flags.get(name), Mapping):
                flags = {**flags, name: save_tensors(tensors, scratch / name)}
        given = (item for item in flags.items() if _is_given(item[1]))
        words = [program, command, "--json", *starmap(_flag, given)]
        words += [] if subject is None else ["--", os.fspath(subject)]
        errors = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True)
        stack.enter_context(process)
        try:
            for line in process.stdout or ():
                on_line(line)
        except BaseException:
            process.terminate()
            raise
        status = process.wait()
        errors.seek(0)
        notes, _, error = f"\n{errors.read()}".partition("\nerror: ")
    if notes.strip():
        print(notes.strip(), file=sys.stderr)
    message = (
        error.strip().replace(f"{scratch}/", "") or f"kerf {command} ended with status {status}"
    )
    if status == 2:
        raise InputError(message)
    return status, message


def save_tensors(values: Mapping[str, Any], path: Path) -> Path:
    """The tensors and arrays among `values`. An example's other arguments were fixed by export."""
    import torch
    from safetensors.torch import save_file

    tensors = {
        name: torch.as_tensor(x).detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, x in values.items()
        if hasattr(x, "shape")
    }
    save_file(tensors, path)
    return path


def _is_given(value: Any) -> bool:
    return bool(value) if isinstance(value, bool | Mapping | None) else True


def _flag(name: str, value: Any) -> str:
    flag = "--" + name.replace("_", "-")
    if value is True:
        return flag
    if isinstance(value, Mapping):
        value = ",".join(f"{key}={_pin(pin)}" for key, pin in value.items())
    if not isinstance(value, str | os.PathLike | numbers.Real):
        raise InputError(f"{name} cannot be a {type(value).__name__}")
    return f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def _pin(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
