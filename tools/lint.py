"""Checks the formatting, lints and types of every source file.

The clang-tidy checks of .clang-tidy run inside clangd. clang-tidy itself matches every check
against all of MLIR's and the standard library's headers and takes a minute a file; clangd looks at
the file's own code only, and is ten times faster. A file is skipped if it has passed before with
the same contents, project headers, flags and checks.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_FOLDERS = ("compiler", "dialects", "examples", "passes", "runtime", "test", "tools")
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def sources(*suffixes: str) -> list[Path]:
    files = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in files if path.suffix in suffixes)


def passes(command: Sequence[str | Path], title: str = "") -> bool:
    """Runs a tool, and shows what it printed only if it fails."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(title + result.stdout + result.stderr, end="", file=sys.stderr, flush=True)
    return result.returncode == 0


@dataclass(frozen=True)
class Unit:
    """A source file or a header, and the compiler's arguments for it."""

    file: Path
    arguments: list[str]

    def inputs(self) -> list[Path]:
        """The file, and all that it includes with quotes: headers and generated code."""
        words = "\0".join(self.arguments).replace("-isystem\0", "-I").split("\0")
        folders = [Path(word[2:]) for word in words if word.startswith("-I")]
        found = [self.file]
        for file in found:
            for name in INCLUDE.findall(file.read_text()):
                places = (folder / name for folder in (file.parent, *folders))
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in found:
                    found.append(header)
        return found

    def stamp(self, settings: str, build: Path) -> str:
        """Names all that the result depends on. Moving the checkout does not change it."""
        text = "\0".join([settings, *self.arguments, *(f.read_text() for f in self.inputs())])
        text = text.replace(str(build), "").replace(str(ROOT), "")
        return hashlib.sha256(text.encode()).hexdigest()


def find_units(build: Path) -> list[Unit]:
    """What this build compiles. A header takes the flags of a source that includes it."""
    units: dict[Path, Unit] = {}
    files = set(sources(".cpp", ".h"))
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source in files:
            words = shlex.split(entry["command"])
            flags = words[: words.index("-o")]
            for file in files.intersection(Unit(source, flags).inputs()):
                if file not in units or file.with_suffix(".cpp") == source:
                    language = "c++-header" if file.suffix == ".h" else "c++"
                    units[file] = Unit(file, [*flags, "-x", language, str(file)])
    return [units[file] for file in sorted(units)]


def tidy(units: list[Unit], build: Path, cache: Path) -> bool:
    version = subprocess.check_output(["clangd", "--version"], text=True)
    settings = version + (ROOT / ".clang-tidy").read_text()
    stamps = {unit.file: cache / unit.stamp(settings, build) for unit in units}
    stale = [file for file, stamp in stamps.items() if not stamp.exists()]
    print(f"lint: clang-tidy's checks on {len(stale)} of {len(units)} files", flush=True)
    cache.mkdir(parents=True, exist_ok=True)

    def check(file: Path) -> None:
        flags = ["--check-locations=false", "--log=error", f"--compile-commands-dir={database}"]
        if passes(["clangd", f"--check={file}", *flags], f"{file.relative_to(ROOT)}:\n"):
            stamps[file].touch()

    with tempfile.TemporaryDirectory() as database:
        entries = [
            {"directory": str(build), "file": str(unit.file), "arguments": unit.arguments}
            for unit in units
        ]
        Path(database, "compile_commands.json").write_text(json.dumps(entries))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(check, stale))
    return all(stamp.exists() for stamp in stamps.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a finished build")
    parser.add_argument("--cache", type=Path, required=True, help="remembers what has passed")
    parser.add_argument("paths", type=Path, nargs="*", help="give clang-tidy only what is in these")
    arguments = parser.parse_args()
    build, cache = arguments.build.resolve(), arguments.cache.resolve()

    python = sources(".py")
    typed = [file for file in python if not file.is_relative_to(ROOT / "test")]
    results = [
        passes(["clang-format", "--dry-run", "--Werror", *sources(".h", ".cpp", ".cu")]),
        passes(["ruff", "check", "--no-cache", *python]),
        passes(["ruff", "format", "--no-cache", "--diff", *python]),
        passes(["mypy", "--strict", f"--cache-dir={cache / 'mypy'}", *typed]),
    ]
    wanted = [path.resolve() for path in arguments.paths] or [ROOT]
    units = [unit for unit in find_units(build) if any(map(unit.file.is_relative_to, wanted))]
    results.append(tidy(units, build, cache / "tidy"))
    print("lint: passed" if all(results) else "lint: failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
