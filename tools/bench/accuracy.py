"""Compares `kerf estimate` with a table of measured runs, and plots one against the other.

./dev exec python tools/bench/accuracy.py RUNS.csv -o docs/accuracy.svg
./dev exec python tools/bench/accuracy.py RUNS.csv --choices SOURCE...

docs/cost-model.md lists the table's columns. It needs no GPU.
"""

import argparse
import csv
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#888")
SIDE, MARGIN, LEGEND = 440, 56, 250


class Point(NamedTuple):
    measured: float
    predicted: float

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


def ask(verb: str, run: dict[str, str], config: Path) -> dict[str, Any]:
    """What `kerf estimate` or `kerf plan` says of a run."""
    model = {
        "model_type": run["family"],
        "num_hidden_layers": int(run["layers"]),
        "hidden_size": int(run["hidden"]),
        "num_attention_heads": int(run["heads"]),
        "max_position_embeddings": int(run["seq"]),
        "vocab_size": int(run["vocab"]),
        "tie_word_embeddings": bool(int(run["tied"])),
        "n_inner" if run["family"] == "gpt2" else "intermediate_size": int(run["ffn"]),
    }
    if run["family"] != "gpt2":
        model["num_key_value_heads"] = int(run["kv_heads"])
    config.write_text(json.dumps(model))
    command = ["kerf", verb, str(config), "--json"]
    for flag in ("batch", "seq", "layout", "framework", "cluster", "network"):
        command += [f"--{flag}", run[flag]] if run[flag] else []
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{run['source']}, {run['layout']}: {result.stderr.strip()}")
    return dict(json.loads(result.stdout))


def compare(table: Path) -> dict[str, list[Point]]:
    sources: dict[str, list[Point]] = {}
    with table.open() as file, tempfile.TemporaryDirectory() as folder:
        for run in csv.DictReader(file):
            if run["step_seconds"]:
                seconds = ask("estimate", run, Path(folder) / "config.json")["step_seconds"]
                point = Point(float(run["step_seconds"]), seconds)
                sources.setdefault(run["source"], []).append(point)
    return dict(sorted(sources.items()))


def brief(layout: dict[str, Any]) -> str:
    """The keys that do not have their first values, but for the cut into stages."""
    usual = (0, "off", "none", "1d", "1f1b", "pp/dp/cp/tp")
    return ",".join(
        f"{key}={value}"
        for key, value in layout.items()
        if key != "stages" and value not in usual and (value != 1 or key in ("zero", "kept"))
    )


def print_choices(table: Path, sources: list[str]) -> None:
    """Kerf's layout beside the fastest published one, for each model on its smallest cluster."""
    with table.open() as file:
        runs = [r for r in csv.DictReader(file) if r["source"] in sources and r["step_seconds"]]
    runs.sort(key=lambda run: (int(run["cluster"].split(":")[1]), float(run["step_seconds"])))
    models: dict[tuple[str, int, int], dict[str, str]] = {}
    for run in runs:
        models.setdefault((run["source"], int(run["hidden"]), int(run["layers"])), run)
    print("| run | published layout | measured | predicted | Kerf's choice | predicted |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "config.json"
        for _, run in sorted(models.items()):
            theirs, ours = ask("estimate", run, config), ask("plan", run | {"layout": ""}, config)
            cells = [f"{theirs['model']['parameters'] / 1e9:.0f}B, `{run['cluster']}`"]
            cells += [f"`{brief(theirs['layout'])}`", f"{float(run['step_seconds']):.2f}"]
            cells += [f"{theirs['step_seconds']:.2f}", f"`{brief(ours['layout'])}`"]
            print(f"| {' | '.join(cells)} | {ours['step_seconds']:.2f} |", flush=True)


def median_error(points: list[Point]) -> float:
    return statistics.median(abs(point.error) for point in points)


def draw(sources: dict[str, list[Point]]) -> Iterator[str]:
    """The elements of a log-log scatter plot, with the band of 10% either way."""
    times = [time for points in sources.values() for point in points for time in point]
    least, most = min(times) / 1.3, max(times) * 1.3

    def x(seconds: float) -> float:
        return round(MARGIN + SIDE * math.log(seconds / least) / math.log(most / least), 1)

    def y(seconds: float) -> float:
        return round(SIDE + MARGIN + 16 - x(seconds), 1)

    def text(left: float, top: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    width, height = SIDE + MARGIN + LEGEND, SIDE + MARGIN + 16
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        f'width="{width}" font-family="sans-serif" font-size="12">'
    )
    yield f'<rect width="{width}" height="{height}" fill="#fff"/>'
    for power in range(math.ceil(math.log10(least)), math.floor(math.log10(most)) + 1):
        tick = 10.0**power
        grid = f"M{x(tick)} {y(least)}V{y(most)}M{x(least)} {y(tick)}H{x(most)}"
        yield f'<path d="{grid}" stroke="#ddd"/>'
        yield text(x(tick), y(least) + 16, f"{tick:g}")
        yield text(x(least) - 6, y(tick) + 4, f"{tick:g}", "end")
    band = ((least, 0.9), (most, 0.9), (most, 1.1), (least, 1.1))
    corners = " ".join(f"{x(time)},{y(time * share)}" for time, share in band)
    yield f'<polygon points="{corners}" fill="#ddd"/>'
    yield text(MARGIN + SIDE / 2, height - 16, "measured step, seconds (grey: within 10%)")
    label = text(-SIDE / 2, 20, "predicted step, seconds")
    yield f'<g transform="rotate(-90)">{label}</g>'
    left = SIDE + MARGIN + 20
    yield text(left - 4, 30, "source, and its median error", "start")
    for row, ((source, points), colour) in enumerate(zip(sources.items(), cycle(COLOURS))):
        top = 50 + 20 * row
        dots = [(x(point.measured), y(point.predicted)) for point in points] + [(left, top)]
        circles = "".join(f'<circle cx="{cx}" cy="{cy}" r="2.5"/>' for cx, cy in dots)
        yield f'<g fill="{colour}" fill-opacity="0.7">{circles}</g>'
        yield text(left + 10, top + 4, f"{source}: {median_error(points):.1%}", "start")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="where to write the plot")
    parser.add_argument("--choices", nargs="+", metavar="SOURCE", help="plan these sources' runs")
    arguments = parser.parse_args()
    if arguments.choices:
        print_choices(arguments.table, arguments.choices)
        return
    sources = compare(arguments.table)
    if not sources:
        sys.exit(f"{arguments.table} has no run with step_seconds")
    print(f"{'source':24}{'runs':>6}{'median':>9}{'mean':>9}{'bias':>9}")
    for source, points in sources.items():
        mean = statistics.fmean(abs(point.error) for point in points)
        bias = statistics.median(point.error for point in points)
        print(f"{source:24}{len(points):6}{median_error(points):9.1%}{mean:9.1%}{bias:+9.1%}")
    if arguments.output:
        arguments.output.write_text("\n".join(draw(sources)) + "\n")


if __name__ == "__main__":
    main()
