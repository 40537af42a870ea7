"""Quantized decoders, scored on LiteRT against the float file, on text that was not fitted."""

import tomllib

import numpy as np
import pytest

import tensorkiln
from support.commands import succeed
from support.commands import tensorkiln as command
from support.decoders import decoded_logits, mean_kl, seeded_text, write_llama
from tensorkiln.formats.litertlm import Container
from tensorkiln.formats.prompts import encode, load_tokenizer
from tensorkiln.quantize.decoder.passages import Passages

CONTEXT = 64


def make_loud(weights):
    """Lets the second MLP add far more to the residual stream than the first."""
    weights["model.layers.1.mlp.down_proj.weight"] *= 16


class Case:
    def __init__(self, root, **settings):
        self.root, self.folder = root, write_llama(root / "model", **settings)
        self.text = root / "text.txt"
        self.text.write_text(seeded_text())
        file, _ = self.convert()
        self.tokens = encode(load_tokenizer(Container(file).tokenizer()), seeded_text(seed=1))[
            :CONTEXT
        ]
        self.right = decoded_logits(file, self.tokens)

    def convert(self, **options):
        result = tensorkiln.convert(self.folder, to="litertlm", context=CONTEXT, **options)
        result.save(self.root / "out.litertlm")
        return self.root / "out.litertlm", result.report["quantization"]

    def kl(self, **options):
        return mean_kl(self.right, decoded_logits(self.convert(**options)[0], self.tokens))


@pytest.fixture(scope="module")
def spiky(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("spiky"), outliers=30, tie_word_embeddings=True)


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("even"), edit=make_loud)


def test_smoothing_alone_keeps_the_logits(spiky):
    (recipe := spiky.root / "float.toml").write_text('version = 1\ndefault = "float32"')
    assert spiky.kl(recipe=recipe, calibration=spiky.text) < 1e-9


def test_smoothing_removes_the_noise_of_outliers(spiky):
    plain, smooth = (spiky.kl(quantize="dynamic", calibration=x) for x in (None, spiky.text))
    assert smooth < min(plain / 3, 1e-3)


def test_calibration_lowers_the_noise_of_int4(even):
    plain, fitted = (even.kl(quantize="int4", calibration=x) for x in (None, even.text))
    assert fitted < plain / 2


def test_the_summary_gives_what_an_outsider_measures(even):
    text = seeded_text(seed=2)[: CONTEXT - 1]
    file, facts = even.convert(quantize="int4", eval=[text])
    tokens = [1, *encode(load_tokenizer(Container(file).tokenizer()), text)]
    got = decoded_logits(file, tokens, CONTEXT // 2)
    right = decoded_logits(even.convert()[0], tokens, CONTEXT // 2)
    assert facts["weights"] == {"int4": 61440, "int8": 33280}
    assert facts["divergence"] == {
        "kl": pytest.approx(mean_kl(right, got), rel=0.05),
        "agreement": pytest.approx(np.mean(right.argmax(-1) == got.argmax(-1)), abs=0.04),
        "tokens": CONTEXT // 2,
        "origin": "evaluation",
    }


def test_auto_spends_its_bytes_on_the_most_sensitive_layer(even):
    out, again = even.root / "auto.litertlm", even.root / "again.litertlm"
    common = "--context", CONTEXT, "--calibration", even.text
    limit = even.convert(quantize="int4")[0].stat().st_size + 20_000
    printed = succeed(
        "convert", even.folder, "-o", out, *common, "--quantize", "auto", "--max-size", limit
    )
    assert "tokens of held-out text" in printed
    assert out.stat().st_size <= limit
    layers = tomllib.loads(out.with_suffix(".recipe.toml").read_text())["layers"]
    widened = [name for name in layers if ".mlp." in name and layers[name] == "dynamic"]
    assert {name.partition(".mlp.")[0] for name in widened} == {"model.layers.1"}
    succeed(
        "convert", even.folder, "-o", again, *common, "--recipe", out.with_suffix(".recipe.toml")
    )
    assert again.read_bytes() == out.read_bytes()


@pytest.mark.parametrize("mode", ["auto", "int4"])
def test_a_size_that_cannot_be_met_is_an_error(even, mode):
    with pytest.raises(tensorkiln.TensorkilnError, match="--max-size 50,000"):
        even.convert(quantize=mode, calibration=even.text, max_size="50k")


def test_rows_that_are_no_whole_blocks_stay_int8(tmp_path):
    case = Case(tmp_path, intermediate_size=80)
    file, facts = case.convert(quantize="int4", calibration=case.text)
    assert facts["weights"]["int8"] == 2 * 260 * 64 + 2 * 64 * 80
    assert mean_kl(case.right, decoded_logits(file, case.tokens)) < 0.05


def test_a_collapse_is_refused(tmp_path):
    def sharpen(weights):
        weights["model.norm.weight"] *= 100

    folder = write_llama(tmp_path / "model", outliers=1000, edit=sharpen)
    outcome = command("convert", folder, "-o", tmp_path / "a.litertlm", "--quantize", "int4")
    assert outcome.status == 3
    assert "quantization collapsed" in outcome.err


@pytest.mark.parametrize(
    ("content", "named"), [(b"Too short.", "has 10 tokens, but 126"), (b"\x93NUMPY", "UTF-8 text")]
)
def test_calibration_text_must_be_enough_text(even, content, named):
    (path := even.root / "bad.txt").write_bytes(content)
    with pytest.raises(tensorkiln.DataError, match=named):
        even.convert(quantize="int4", calibration=path)


@pytest.mark.parametrize("count", [30, 300, 30000])
def test_held_out_passages_share_no_text_with_the_fitted(even, count):
    data = (even.folder / "tokenizer.json").read_bytes()
    text = " ".join(f"({n})" for n in range(count))
    fitted, held_out = (
        {word for row in rows for word in load_tokenizer(data).decode(row.tolist()).split()}
        for rows in Passages(data, 260, CONTEXT).calibration([text])
    )
    whole = {word for word in held_out if word[0] + word[-1] == "()"}
    assert whole
    assert not whole & fitted
