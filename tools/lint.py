"""Checks the formatting, lints and types of every source file.

clang-tidy is slow. TidyScope.cpp keeps it out of system headers, and it skips a file that has
passed before with the same contents, project headers, flags and checks.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_FOLDERS = (
    "compiler",
    "dialects",
    "examples",
    "passes",
    "python",
    "runtime",
    "test",
    "tools",
)
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def sources(*suffixes: str) -> list[Path]:
    files = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in files if path.suffix in suffixes)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def passes(command: Sequence[str | Path]) -> bool:
    """Runs a tool, and shows what it printed only if it fails."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", file=sys.stderr, flush=True)
    return result.returncode == 0


@dataclass(frozen=True)
class Unit:
    """A source file, and the compiler's arguments for it."""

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
        return digest(text.replace(str(build), "").replace(str(ROOT), ""))


def find_units(build: Path) -> list[Unit]:
    """What this build compiles, which leaves out CUDA's files where there is no toolkit."""
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    return [Unit(file, shlex.split(commands[file])) for file in sources(".cpp") if file in commands]


def build_plugin(version: str, cache: Path) -> Path:
    source = ROOT / "tools" / "TidyScope.cpp"
    plugin = cache / f"{digest(version + source.read_text())}.so"
    if not plugin.exists():
        headers = Path(shutil.which("clang-tidy") or "").parents[1] / "include"
        flags = ["-std=c++20", "-shared", "-fPIC", f"-isystem{headers}"]
        if not passes(["clang++", *flags, source, "-o", plugin]):
            sys.exit("lint: the clang-tidy plugin needs clang's headers, from the clangdev package")
    return plugin


def tidy(units: list[Unit], build: Path, cache: Path) -> bool:
    version = subprocess.check_output(["clang++", "-dumpversion"], text=True)
    settings = version + (ROOT / ".clang-tidy").read_text()
    stamps = {unit.file: cache / unit.stamp(settings, build) for unit in units}
    stale = [file for file, stamp in stamps.items() if not stamp.exists()]
    print(f"lint: clang-tidy on {len(stale)} of {len(units)} files", flush=True)
    cache.mkdir(parents=True, exist_ok=True)
    plugin = build_plugin(version, cache)

    def check(file: Path) -> None:
        if passes(["clang-tidy", "--quiet", f"--load={plugin}", f"-p={build}", file]):
            stamps[file].touch()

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
