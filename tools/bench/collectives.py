"""Compares `kerf collective` with a table of measured collectives, and prints the errors by source.

    ./dev exec python tools/bench/collectives.py TABLE.csv [--least BYTES]

The table's columns are source, gpu (a preset), gpus, gpus_per_node, network, collective
(all_reduce, all_gather, reduce_scatter, all_to_all or send_recv), bytes (the larger buffer) and
microseconds. A network that says `3200g-per-node` has that many Gb/s; any other is the preset's.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles

GPUS_PER_BOARD = 8


@dataclass(frozen=True)
class Series:
    source: str
    gpu: str
    gpus: int
    gpus_per_node: int
    network: str
    collective: str


def cluster_of(series: Series) -> dict[str, object]:
    """Only the GPUs that take part, each with its own share of the node's network."""
    network: dict[str, object] = {"cards": series.gpus_per_node}
    if rate := re.search(r"(\d+)g-per-node", series.network):
        network["bandwidth"] = f"{int(rate[1]) / GPUS_PER_BOARD} Gb/s"
    return {
        "format": "kerf-cluster",
        "version": 1,
        "preset": series.gpu,
        "devices": series.gpus,
        "devices_per_node": series.gpus_per_node,
        "network": network,
    }


def predict(series: Series, sizes: list[int]) -> list[float] | None:
    kind = "send" if series.collective == "send_recv" else series.collective.replace("_", "-")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(cluster_of(series), file)
        file.flush()
        command = ["kerf", "collective", kind, *map(str, sizes), "--cluster", file.name, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().replace(f"error: {file.name}: ", "")
        print(f"left out {len(sizes)} rows of {series.source}: {reason}", file=sys.stderr)
        return None
    return [time["seconds"] for time in json.loads(done.stdout)["times"]]


def read_table(path: Path, least_bytes: int) -> dict[Series, list[tuple[int, float]]]:
    table = defaultdict(list)
    with path.open() as file:
        for row in csv.DictReader(file):
            if int(row["bytes"]) >= least_bytes:
                gpus = int(row["gpus"]), int(row["gpus_per_node"])
                series = Series(row["source"], row["gpu"], *gpus, row["network"], row["collective"])
                table[series].append((int(row["bytes"]), float(row["microseconds"]) / 1e6))
    return table


def print_errors(name: str, errors: list[float]) -> None:
    sizes = [abs(error) for error in errors]
    high = quantiles(sizes, n=10, method="inclusive")[-1] if len(sizes) > 1 else sizes[0]
    print(f"  {name:<40}{len(errors):>5}{median(sizes):>8.1%}{high:>8.1%}{median(errors):>+8.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("--least", type=int, default=2**20, help="bytes (default 1 MiB)")
    options = parser.parse_args()

    errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for series, rows in read_table(options.table, options.least).items():
        if times := predict(series, [size for size, _ in rows]):
            place = "inside a node" if series.gpus == series.gpus_per_node else "across nodes"
            errors[place][f"{series.source}, {series.gpu}"] += [
                time / measured - 1 for time, (_, measured) in zip(times, rows, strict=True)
            ]
    for place, by_source in errors.items():
        print(f"{place:<42}{'rows':>5}{'median':>8}{'90th':>8}{'bias':>8}")
        for source, found in by_source.items():
            print_errors(source, found)
        print_errors("all", [error for found in by_source.values() for error in found])


if __name__ == "__main__":
    main()
