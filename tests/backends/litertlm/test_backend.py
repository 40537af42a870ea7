"""The container, the signatures, verification and the options."""

import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from litert_lm_builder import litertlm_peek

import tensorkiln
from support.commands import MNIST, succeed
from support.commands import tensorkiln as command
from support.decoders import decoded_logits, reply_on_litert_lm, write_llama
from tensorkiln.backends.litertlm import cache
from tensorkiln.formats.litertlm import Container
from tensorkiln.formats.tflite import container


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("model"), eos_token_id=[2, 3])


@pytest.fixture(scope="module")
def file(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("out") / "model.litertlm"
    assert "verified    error" in succeed("convert", folder, "-o", path, "--context", 256)
    return path


def test_litert_lm_builder_reads_the_container(folder, file, tmp_path):
    litertlm_peek.peek_litertlm_file(str(file), str(tmp_path), printed := io.StringIO())
    assert "max_num_tokens: 256" in printed.getvalue()
    assert [line.strip() for line in printed.getvalue().splitlines() if " ids: " in line] == [
        "ids: 2",
        "ids: 3",
    ]
    (graph,) = tmp_path.glob("*tf_lite_prefill_decode.tflite")
    assert graph.read_bytes() == tensorkiln.convert(folder, context=256, verify=False).to_bytes()
    assert json.loads(Container(file).tokenizer()) == json.loads(
        (folder / "tokenizer.json").read_bytes()
    )


@pytest.mark.parametrize("is_outside", [False, True])
def test_litert_lm_gives_our_reply(is_outside, tmp_path, monkeypatch):
    """Also with the weights after the flatbuffer, as in a file over 2 GB."""

    def only_letters(weights):
        weights["lm_head.weight"][:68] = weights["lm_head.weight"][94:] = 0

    if is_outside:
        monkeypatch.setattr(container, "MAX_INLINE_BYTES", 0)
    folder, file = write_llama(tmp_path / "model", edit=only_letters), tmp_path / "a.litertlm"
    tensorkiln.convert(folder, to="litertlm", context=256).save(file)
    assert (b"outside flatbuffers" in file.read_bytes()) == is_outside
    prompt = "A prompt that needs both the long prefill and the short one. " * 2
    ours = tensorkiln.chat(file).reply(prompt, max_tokens=12)
    assert len(ours) == 12
    assert reply_on_litert_lm(file, prompt, 12) == ours


def test_the_signatures_share_their_weights(folder, file):
    report = tensorkiln.inspect(file)
    assert list(report["signatures"]) == ["prefill_128", "prefill_32", "decode"]
    assert report["bytes"] < 1.3 * (folder / "model.safetensors").stat().st_size
    assert report["container"]["context"] == 256
    assert "stops at    [2], [3]" in succeed("inspect", file)
    assert tensorkiln.inspect(folder)["op_counts"] == report["op_counts"]


def test_another_process_writes_the_same_bytes_and_no_log(folder, file, tmp_path):
    words = "convert", folder, "-o", tmp_path / "again.litertlm", "--context", "256"
    done = subprocess.run([sys.executable, "-m", "tensorkiln", *words], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "again.litertlm").read_bytes() == file.read_bytes()


def test_a_page_shows_the_decode_signature(folder, tmp_path):
    succeed("convert", folder, "-o", tmp_path / "a.litertlm", "--report", tmp_path / "a.html")
    assert "model.layers.1.mlp.down_proj" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_prefill_fills_the_cache_to_its_end(file):
    tokens = np.random.default_rng(0).integers(4, 260, 256).tolist()
    right = decoded_logits(file, tokens)[-1:]
    np.testing.assert_allclose(decoded_logits(file, tokens, prefilled=255), right, atol=1e-4)


@pytest.mark.parametrize("flags", [(), ("--quantize", "dynamic")])
def test_verification_finds_a_faulty_cache(folder, flags, tmp_path, monkeypatch):
    update = cache._Step._update

    def one_slot_late(step, name, new, axis):
        step._start += name == "v_1"
        return update(step, name, new, axis)

    monkeypatch.setattr(cache._Step, "_update", one_slot_late)
    outcome = command("convert", folder, "-o", tmp_path / "a.litertlm", *flags)
    assert outcome.status == 3
    assert "differ from the uncached model's" in outcome.err
    assert not (tmp_path / "a.litertlm").exists()


def test_a_prime_context_is_avoided(folder):
    report = tensorkiln.convert(folder, context=101).report
    assert report["signatures"]["decode"]["inputs"]["mask"]["shape"] == [1, 1, 1, 102]
    assert "prime" in report["notes"][0]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--context", 513), "--context must be from 16 to 512"),
        (("--context", 0), "--context must be from 16 to 512"),
        (("--target", "gpu"), "--target is not for language models"),
        (("--to", "stablehlo"), "converts to litertlm or tflite"),
        (("--input", "tokens:1,8"), "--input is not for language models"),
        (("--quantize", "float16"), "use dynamic, int4 or auto"),
        (("--quantize", "auto"), "needs --max-size and --calibration"),
        (("--calibration", __file__), "--calibration needs --quantize"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(folder, flags, named, tmp_path):
    outcome = command("convert", folder, "-o", tmp_path / "a.tflite", *flags)
    assert outcome.status == 2
    assert named in outcome.err


@pytest.mark.parametrize("flags", [("--to", "litertlm"), ("--context", 64)])
def test_other_models_are_no_language_models(flags, tmp_path):
    assert command("convert", MNIST, "-o", tmp_path / "out", *flags).status == 2


def test_neither_float_nor_quantized_weights_stay_in_memory(folder, tmp_path):
    large = write_llama(tmp_path / "model", hidden_size=1024, intermediate_size=3072)
    options = {"quantize": "dynamic", "context": 16}
    tensorkiln.convert(folder, **options)  # What it imports is not to be counted.
    tracemalloc.start()
    result = tensorkiln.convert(large, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.report["bytes"] / 2
