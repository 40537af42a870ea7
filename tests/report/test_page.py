"""The page as headless Chromium draws it."""

import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from support.commands import DIGITS, MNIST, succeed
from support.quantization import model
from support.rules import t
from tensorkiln.backends.tflite.writer import export_tflite

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="needs Chromium")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)


class Drawn(HTMLParser):
    """The tags and the text inside <main>, once the script has run."""

    def __init__(self, path):
        super().__init__()
        root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        profile = f"--user-data-dir={path.parent / 'profile'}"
        command = [CHROMIUM, *FLAGS.split(), *root, profile, path.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        self.tags, self.classes, self.texts = [], [], []
        self.feed(re.search(r"<main>.*</main>", dom, re.S)[0])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.classes.append(dict(attributes).get("class"))

    def handle_data(self, text):
        self.texts.append(text)


def chain(path, count, name):
    t = "tensor<2xf32>"
    ops = (f'%{n + 1} = "tfl.sin"(%{n}) : ({t}) -> {t} loc("{name}{n}")' for n in range(count))
    lines = f"func.func @main(%0: {t}) -> {t} {{", *ops, f"return %{count} : {t} }}"
    path.write_text("\n".join(lines))
    return path


def test_a_budgeted_conversion_shows_every_chart_and_the_graph(tmp_path):
    page, model = tmp_path / "page.html", tmp_path / "out.tflite"
    options = "--quantize", "auto", "--calibration", DIGITS, "--target", "gpu"
    succeed("convert", MNIST, "-o", model, *options, "--report", page)
    assert not re.search(r"""(src|href)=|url\(|@import""", page.read_text())
    texts = Drawn(page).texts
    charts = "Size against accuracy", "Error by layer", "Bytes by layer", "Activation ranges"
    assert {*charts, "Memory over time", "tfl.conv_2d", "int8", "gpu"} <= {*texts}
    assert any(re.match(r'".+" = "float32"  # tfl\.', text) for text in texts)

    succeed("compare", MNIST, model, "--data", DIGITS, "--report", page)
    assert "Signal to noise against the first model; higher is better" in Drawn(page).texts


def test_a_mask_does_not_flatten_the_ranges(tmp_path):
    mask = np.float32([0, 0, -1e9, -1e9])
    masked = model("1x4", lambda x: t.Tanh(t.Softmax(t.Add(t.Sin(t.Cos(x)), mask))))
    (source := tmp_path / "m.tflite").write_bytes(export_tflite(masked).to_bytes())
    succeed("inspect", source, "--report", tmp_path / "page.html")
    texts = Drawn(tmp_path / "page.html").texts
    caption, lowest = texts[texts.index("Activation ranges") + 1 :][:2]
    assert "cut off" in caption and -1 <= float(lowest) < 0


def test_names_stay_text(tmp_path):
    name = "</script><img src=x onerror=alert(1)><!--"
    succeed("inspect", chain(tmp_path / "m.mlir", 2, name), "--report", tmp_path / "page.html")
    drawn = Drawn(tmp_path / "page.html")
    assert f"{name}0" in drawn.texts
    assert "img" not in drawn.tags


def test_only_the_rows_in_view_of_5000_ops_are_drawn(tmp_path):
    succeed("inspect", chain(tmp_path / "m.mlir", 5000, "op"), "--report", tmp_path / "page.html")
    drawn = Drawn(tmp_path / "page.html")
    assert {"5,000", "op0"} <= {*drawn.texts}
    assert 10 < drawn.classes.count("row") < 100
    assert len(drawn.tags) < 2000
