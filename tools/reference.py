"""Writes the references of ops and passes in docs/ from their TableGen definitions.

./dev exec python tools/reference.py [--check]
"""

import argparse
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
DIALECTS = {
    "graph": ["dialects/graph/GraphOps.td", "dialects/graph/ExpertOps.td"],
    "dist": ["dialects/dist/DistOps.td"],
    "exec": ["dialects/exec/KernelOps.td", "dialects/exec/CommandOps.td"],
}
PASSES = ["passes/Passes.td"]
NOTICE = "<!-- Written by tools/reference.py; edit the .td files instead. -->"

Record = dict[str, Any]


def read_records(definitions: str, kind: str) -> list[Record]:
    """The records of one class, file by file in the order that they are written."""
    includes = [f"-I{ROOT}", f"-I{os.environ['CONDA_PREFIX']}/include"]
    command = ["llvm-tblgen", "--dump-json", *includes, str(ROOT / definitions)]
    everything = json.loads(subprocess.check_output(command))
    records = [everything[name] for name in everything["!instanceof"].get(kind, [])]
    if kind == "Pass":
        for record in records:
            record["options"] = [everything[option["def"]] for option in record["options"]]

    def position(record: Record) -> tuple[str, int]:
        file, line = record["!locs"][0].rsplit(":", 1)
        return file, int(line)

    return sorted(records, key=position)


def describe(record: Record) -> list[str]:
    description = textwrap.dedent(record["description"] or "").strip()
    return [f"{record['summary']}.", *([description] if description else [])]


def ops_page() -> list[str]:
    blocks = ["# Ops", NOTICE, "[The dialects](dialects.md) says how they fit together."]
    for dialect, files in DIALECTS.items():
        blocks.append(f"## The `{dialect}` dialect")
        for attribute in read_records(files[0], "AttrDef"):
            blocks += [f"### `#{dialect}.{attribute['mnemonic']}`", *describe(attribute)]
        for op in (op for file in files for op in read_records(file, "Op")):
            blocks += [f"### `{dialect}.{op['opName']}`", *describe(op)]
    return blocks


def passes_page() -> list[str]:
    blocks = [
        "# Passes",
        NOTICE,
        "`kerf-opt` runs each pass alone, and each phase as a pipeline: `--kerf-prepare`,\n"
        "`--graph-plan`, `--kerf-partition`, `--kerf-stage` and `--kerf-lower`. The passes are in\n"
        "that order here. Those of [code generation](codegen.md) follow them.",
        "```sh\nkerf-opt examples/mlp.mlir --kerf-prepare=batch=32 \\\n"
        "  --graph-plan='cluster=cpu:2 layout=tp=2' --kerf-partition\n```",
    ]
    for record in (record for file in PASSES for record in read_records(file, "Pass")):
        blocks += [f"## `--{record['argument']}`", *describe(record)]
        if options := [f"- `{o['argument']}`: {o['description']}" for o in record["options"]]:
            blocks.append("\n".join(options))
    return blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is out of date")
    check = parser.parse_args().check
    for name, blocks in {"ops.md": ops_page(), "passes.md": passes_page()}.items():
        path, text = ROOT / "docs" / name, "\n\n".join(blocks) + "\n"
        if not check:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"docs/{name} is out of date; run ./dev exec python tools/reference.py")


if __name__ == "__main__":
    main()
