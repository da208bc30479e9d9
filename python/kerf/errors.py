"""What the package raises."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerf.results import Plan


class KerfError(Exception):
    """The base of all others."""


class InputError(KerfError, ValueError):
    """Bad usage or input: what the commands answer with status 2."""


class FailedError(KerfError):
    """A command could not do its work, as when a rank dies: status 1."""


class NotFiniteError(FailedError):
    """A step's loss or gradient is not finite. Nothing has changed, so training can go on."""


class DoesNotFitError(FailedError):
    """No layout fits in memory. `plan` is the one that needs the least."""

    def __init__(self, message: str, plan: "Plan") -> None:
        super().__init__(message)
        self.plan = plan


class ExportError(InputError):
    """A module cannot be exported."""


class ExportWarning(UserWarning):
    """A module was exported, but not quite as it stands."""


@dataclass(frozen=True)
class Origin:
    """Where an op came from: the path of its module, and the line that called it."""

    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        place = self.module or "the model's own forward"
        return f"{place} ({self.file}:{self.line})" if self.file else place


@dataclass(frozen=True)
class UnsupportedOp:
    name: str
    # Empty if Kerf has no form of the op at all.
    reason: str
    origin: Origin


class UnsupportedOpsError(ExportError):
    """The module uses ops that Kerf lacks. `ops` has every use of each."""

    def __init__(self, ops: Sequence[UnsupportedOp]) -> None:
        self.ops = tuple(ops)
        # The layers of a model repeat a line, which is listed once.
        lines: dict[str, dict[tuple[str, int], list[Origin]]] = {}
        for op in ops:
            title = f"{op.name}: {op.reason}" if op.reason else op.name
            places = lines.setdefault(title, {})
            places.setdefault((op.origin.file, op.origin.line), []).append(op.origin)
        text = ["the model uses ops that Kerf cannot compile:"]
        for title, places in lines.items():
            text.append(f"  {title}")
            for first, *others in places.values():
                more = f", and in {len(others)} more like it" if others else ""
                text.append(f"    in {first}{more}")
        super().__init__("\n".join(text))
