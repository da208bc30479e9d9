"""What the commands answer. Each object's `json` is all that the command printed."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

type Json = dict[str, Any]
# Pins, such as {"dp": 4, "tp": 8}.
type Layout = dict[str, int | str]


def _read[T](kind: type[T], json: Json, **converted: Any) -> T:
    """A dataclass from the keys that have its fields' names."""
    given = json | {"json": json} | converted
    return kind(**{each.name: given.get(each.name) for each in fields(kind)})  # type: ignore[arg-type]


class _Flat:
    """An answer whose fields need no converting."""

    @classmethod
    def read(cls, json: Json) -> Self:
        return _read(cls, json)


@dataclass(frozen=True)
class Time:
    compute_seconds: float
    communication_seconds: float
    bubble_seconds: float


@dataclass(frozen=True)
class Memory:
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int
    reserved_bytes: int


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    local_shape: tuple[int, ...]


@dataclass(frozen=True)
class Alternative:
    layout: Layout
    step_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Plan:
    layout: Layout
    step_seconds: float
    peak_bytes: int
    fits: bool
    communication_bytes: int
    parameter_count: int
    time: Time
    memory: Memory
    parameters: dict[str, Parameter] = field(repr=False)
    alternatives: list[Alternative] = field(repr=False)
    json: Json = field(repr=False)

    @classmethod
    def read(cls, json: Json) -> Self:
        return _read(
            cls,
            json,
            parameter_count=json["model"]["parameters"],
            time=_read(Time, json["time"]),
            memory=_read(Memory, json["memory"]),
            parameters={
                name: Parameter(tuple(shapes["shape"]), tuple(shapes["local_shape"]))
                for name, shapes in json["parameters"].items()
            },
            alternatives=[_read(Alternative, each) for each in json.get("alternatives", ())],
        )


@dataclass(frozen=True)
class Size:
    devices: int
    fits: bool
    # None if the pins rule this size out.
    layout: Layout | None
    step_seconds: float | None
    # None unless it fits.
    efficiency: float | None
    json: Json = field(repr=False)


@dataclass(frozen=True)
class Sweep:
    smallest_that_fits: int | None
    sizes: list[Size]
    json: Json = field(repr=False)

    @classmethod
    def read(cls, json: Json) -> Self:
        return _read(cls, json, sizes=[_read(Size, each) for each in json["sizes"]])


@dataclass(frozen=True)
class Executable:
    path: Path
    arena_bytes: int
    plan: Plan

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Settings(_Flat):
    """A plan for another framework."""

    target: str
    ranks: int
    # In the target's own language.
    text: str = field(repr=False)
    # Megatron-LM has flags, and the others have a config.
    arguments: list[str] | None = field(repr=False)
    config: Json | None = field(repr=False)
    notes: list[str]
    json: Json = field(repr=False)


@dataclass(frozen=True)
class Step(_Flat):
    step: int
    # From before the step's update. None for a model that has no loss.
    loss: float | None
    # Before clipping. None in forward mode.
    gradient_norm: float | None
    seconds: float
    json: Json = field(repr=False)


@dataclass(frozen=True)
class Verification(_Flat):
    equal: bool
    max_relative_error: float
    # The tensor that has that error.
    worst: str
    layout: Layout
    relative_errors: dict[str, float] = field(repr=False)
    json: Json = field(repr=False)


@dataclass(frozen=True)
class Cluster:
    """A cluster file. It serves as the `cluster` of any command."""

    path: Path
    json: Json = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)
