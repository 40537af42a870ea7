"""Runs the guides as a reader would, and follows every link between the pages."""

import itertools
import re
import shlex
from pathlib import Path

import pytest

from support.commands import ROOT, succeed
from support.mlir import optimized

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_guides_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, names = [], {"__name__": "guide"}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guides.md").read_text(), re.S)
    for language, text in blocks:
        if file := re.match(r"# (\S+\.\w+)\n", text):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        else:
            printed += [succeed(*shlex.split(line)[1:]) for line in text.splitlines()]
    assert Path("small.tflite").read_bytes() == Path("again.tflite").read_bytes()
    for said in ("wholly on micro", "wholly on gpu", "use an activation that this GPU has"):
        assert said in " ".join(" ".join(printed).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            heads = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in heads]


def test_the_architecture_shows_what_the_passes_print():
    page = (ROOT / "docs/architecture.md").read_text()
    blocks = re.findall(r"```mlir\n(.*?)```", page, re.S)
    assert len(blocks) > 1
    for before, after in itertools.pairwise(blocks):
        command, _, shown = after.partition("\n")
        assert optimized(before, *command.split()[2:]).strip() == shown.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_source_paths_exist(page):
    folders = "|".join(x.name for x in (ROOT / "src/tensorkiln").iterdir() if x.is_dir())
    for path in re.findall(rf"`((?:{folders})/[\w/]*(?:\.py|/))`", page.read_text()):
        assert list((ROOT / "src/tensorkiln").glob(f"**/{path.rstrip('/')}")), path
