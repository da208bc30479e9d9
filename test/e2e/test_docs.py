"""The tutorials run as written, and the other pages name real flags, files and headings."""

import re
import shlex
from pathlib import Path

import pytest

from harness import kerf
from pages import ROOT, blocks_of, follow, losses_in, shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_of(page):
    """The words after `kerf` in each of its shell commands."""
    for language, text in blocks_of(page):
        start = "^kerf " if language == "sh" else r"^\$ kerf "
        for line in re.findall(start + "(.*)", text.replace("\\\n", ""), re.M):
            yield shlex.split(line, comments=True)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def test_get_a_layout():
    printed = follow("get-a-layout.md")
    for words in ("What limits it", "times as fast", "GPU-hours", "--tensor-model-parallel-size"):
        assert words in printed
    assert Path("page.html").exists()


def test_compile_and_run():
    losses = losses_in(follow("compile-and-run.md"))
    assert len(losses) == 15 + 10
    assert losses[-1] < 0.7 * losses[0]
    assert Path("tuned/model.safetensors").exists()


def test_write_a_pass():
    assert "Passed: 1" in follow("write-a-pass.md")
    assert "graph.sigmoid" not in Path("found.mlir").read_text()


def test_a_device_is_added_by_a_file():
    (script,) = (
        text
        for _, text in blocks_of(ROOT / "docs/extending.md")
        if "./dev" not in text and "kerf plan" in text
    )
    assert "16 x My GPU" in shell(script).stdout


@pytest.mark.long
def test_other_frameworks():
    printed = follow("export.md")
    assert "pretrain_gpt.py --tensor-model-parallel-size" in printed
    first, _, last = losses_in(printed)
    assert last < first


def test_a_refusal_reads_as_the_page_says():
    (text,) = (text for language, text in blocks_of(ROOT / "docs/export.md") if not language)
    estimate, export, error = (line.removeprefix("$ ") for line in text.splitlines())
    shell(estimate)
    assert shell(export, status=2).stderr == error + "\n"


def test_the_readme_plans_exports_compiles_and_runs():
    blocks = [text for _, text in blocks_of(ROOT / "README.md") if "./dev" not in text]
    Path("README.md").symlink_to(ROOT / "README.md")
    printed = shell("".join(blocks)).stdout
    assert "LAYOUT_ARGS" in printed
    assert losses_in(printed)


@pytest.mark.long
@pytest.mark.parametrize("name", ["clusters.md", "commands.md", "cost-model.md", "experts.md"])
def test_the_references_commands_run_unless_they_need_the_readers_files(name):
    Path("examples").symlink_to(ROOT / "examples")
    commands = [x for x in commands_of(ROOT / "docs" / name) if "--timings" not in x]
    assert commands
    for words in commands:
        if not words[1].endswith("/"):
            assert kerf(shlex.join(words)).stdout


def test_commands_have_the_flags_that_the_pages_give_them():
    used = {}
    for page in PAGES:
        for command, *words in commands_of(page):
            used.setdefault(command, set()).update(word for word in words if word[:2] == "--")
    assert used.keys() >= {"plan", "estimate", "compile", "run", "verify", "export", "calibrate"}
    for command, flags in used.items():
        assert flags <= set(re.findall(r"--[\w-]+", kerf(f"{command} --help").stdout)), command


def test_the_reference_has_every_flag():
    reference = "".join((ROOT / "docs" / x).read_text() for x in ("commands.md", "clusters.md"))
    for command in re.findall(
        r"^  ([a-z]+) ", kerf("--help").stdout.split("SUBCOMMANDS:")[1], re.M
    ):
        flags = set(re.findall(r"--[\w-]+", kerf(f"{command} --help").stdout)) - {"--output"}
        assert flags - set(re.findall(r"--[\w-]+", reference)) == set(), command


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists():
                broken.append(f"{page.name}: {path}")
            elif heading:
                titles = re.findall(r"^#+ (.*)", prose_of(target).lower(), re.M)
                if heading not in (re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles):
                    broken.append(f"{page.name}: {path}#{heading}")
    assert broken == []
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []
