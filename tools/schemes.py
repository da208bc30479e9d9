"""Writes the comparison of tensor schemes in docs/schemes.md from `kerf estimate`.

./dev exec python tools/schemes.py
"""

import json
import math
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "schemes.md"
BEGIN, END = "<!-- Written by tools/schemes.py. -->", "<!-- End of tools/schemes.py. -->"

WIDTH, HIDDEN, ROWS = 16384, 65536, 65536
PRESET = "h100"
DEVICES = (4, 8, 16, 32, 64, 256, 512, 1024, 4096)
SCHEMES = ("1d", "2d", "2.5d", "3d")


@dataclass
class Estimate:
    depth: int
    memory_bytes: int
    sent_bytes: int
    seconds: float


COLUMNS: dict[str, Callable[[Estimate], float]] = {
    "GiB held": lambda estimate: estimate.memory_bytes / 2**30,
    "GiB sent": lambda estimate: estimate.sent_bytes / 2**30,
    "ms a step": lambda estimate: estimate.seconds * 1e3,
}


def is_power(number: int, exponent: int) -> bool:
    return bool(round(math.pow(number, 1 / exponent)) ** exponent == number)


def depths_of(scheme: str, devices: int) -> list[int]:
    """The grids that a scheme can make of so many devices. 2.5D is no deeper than it is wide."""
    if scheme == "2.5d":
        depths = (d for d in range(2, devices) if devices % d == 0 and d**3 <= devices)
        return [depth for depth in depths if is_power(devices // depth, 2)]
    return [1] if is_power(devices, int(scheme[0])) else []


def estimate(model: Path, scheme: str, devices: int, depth: int) -> Estimate:
    layout = f"tp={devices},scheme={scheme},depth={depth},micro={ROWS}"
    flags = f"--cluster {PRESET}:{devices} --batch {ROWS} --layout {layout} --json"
    plan = json.loads(subprocess.check_output(["kerf", "estimate", model, *flags.split()]))
    memory_bytes = plan["peak_bytes"] - plan["memory"]["reserved_bytes"]
    return Estimate(depth, memory_bytes, plan["communication_bytes"], plan["step_seconds"])


def rows_for(model: Path, devices: int) -> list[list[str]]:
    fastest = {
        scheme: min((estimate(model, scheme, devices, d) for d in depths), key=lambda e: e.seconds)
        for scheme in SCHEMES
        if (depths := depths_of(scheme, devices))
    }
    rows: list[list[str]] = []
    for scheme, found in fastest.items():
        name = scheme.upper() + (f", depth {found.depth}" if found.depth > 1 else "")
        row = ["" if rows else f"{devices:,}", name]
        for measure in COLUMNS.values():
            text = f"{measure(found):.2f}"
            is_least = text == f"{min(map(measure, fastest.values())):.2f}"
            row.append(f"**{text}**" if is_least else text)
        rows.append(row)
    return rows


def main() -> None:
    sizes = {"256": str(WIDTH), "1024": str(HIDDEN)}
    text = (ROOT / "examples" / "mlp.mlir").read_text()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "mlp.mlir"
        model.write_text(re.sub(r"(?<=[<x])(256|1024)(?=x)", lambda size: sizes[size[0]], text))
        rows = [row for devices in DEVICES for row in rows_for(model, devices)]

    header = [["devices", "scheme", *COLUMNS], ["--:", "---", *["--:"] * len(COLUMNS)]]
    table = "\n".join(f"| {' | '.join(row)} |" for row in header + rows)
    caption = (
        f"The MLP is {WIDTH:,} → {HIDDEN:,} → {WIDTH:,}, with {ROWS:,} rows in one micro-batch, "
        f"on `{PRESET}` nodes."
    )
    before, rest = PAGE.read_text().split(BEGIN)
    PAGE.write_text(f"{before}{BEGIN}\n\n{caption}\n\n{table}\n\n{END}{rest.split(END)[1]}")


if __name__ == "__main__":
    main()
