"""Runs the guides as a reader would, and follows every link between the pages."""

import itertools
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.commands import ROOT, succeed
from support.mlir import optimized

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def stand_in_for_the_hub():
    """Writes pictures, and a tiny seeded model in a folder that has the real one's name."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]}
    config = ResNetConfig(**sizes, id2label={0: "cat", 1: "dog", 2: "ox"})
    ResNetForImageClassification(config).save_pretrained("microsoft/resnet-50")
    Path("photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 2, 2, 3), "u1")):
        Image.fromarray(pixels).save(f"photos/{number}.png")


def test_the_guides_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in_for_the_hub()
    printed, names = [], {"__name__": "guide"}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guides.md").read_text(), re.S)
    for language, text in blocks:
        if file := re.match(r"# (\S+\.\w+)\n", text):
            Path(file[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            printed += [succeed(*shlex.split(line)[1:]) for line in text.splitlines()]
    assert Path("small.tflite").read_bytes() == Path("again.tflite").read_bytes()
    assert zipfile.ZipFile("classifier.tflite").read("labels.txt") == b"cat\ndog\nox\n"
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
