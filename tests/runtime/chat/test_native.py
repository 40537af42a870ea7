"""The native engine against LiteRT, on the same .litertlm files."""

import json
import uuid
from unittest import mock

import numpy as np
import pytest

import tensorkiln
from support.commands import succeed
from support.commands import tensorkiln as command
from support.decoders import VOCABULARY, decoded_logits, mean_kl, write_llama
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return, signatures
from tensorkiln.formats.litertlm import Container
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import BOOL, Symbol, const
from tensorkiln.runtime.chat.litert import LiteRTEngine
from tensorkiln.runtime.chat.native import NativeEngine

TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=150).tolist()


def converted(root, quantize=None, **settings):
    folder, path = write_llama(root / "model", **settings), root / f"{quantize}.litertlm"
    options = {"quantize": quantize} if quantize else {}
    tensorkiln.convert(folder, to="litertlm", context=192, verify=False, **options).save(path)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("chat")
    return {mode: converted(root, mode) for mode in (None, "dynamic", "int4")}


def engine_of(module):
    """Runs a module as if it were in a file that the cache has never seen."""
    return NativeEngine(np.frombuffer(uuid.uuid4().bytes, np.uint8), lambda: module)


def native_logits(engine, prefilled):
    engine.prefill(TOKENS[:prefilled], 0)
    return np.stack([engine.decode(TOKENS[n], n) for n in range(prefilled, len(TOKENS))])


@pytest.mark.parametrize("settings", [{}, {"model_type": "mistral", "sliding_window": 20}])
def test_float_logits_match_after_a_prefill_of_any_length(tmp_path, settings):
    file = converted(tmp_path, **settings)
    engine, expected = decoder_engine(Container(file), "native", 2), decoded_logits(file, TOKENS)
    for prefilled in 141, 64, 3, 0:  # Each starts over a cache that is full of the one before.
        found = native_logits(engine, prefilled)
        np.testing.assert_allclose(found, expected[prefilled:], 0, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("mode", ["dynamic", "int4"])
def test_a_quantized_file_is_as_near_to_float_as_on_litert(files, mode):
    engine = decoder_engine(Container(files[mode]), None, 1)
    assert isinstance(engine, NativeEngine)
    right, theirs = (decoded_logits(files[x], TOKENS, 70) for x in (None, mode))
    ours = native_logits(engine, 70)
    assert mean_kl(right, ours) == pytest.approx(mean_kl(right, theirs), rel=0.1)
    assert mean_kl(theirs, ours) < mean_kl(right, theirs) / 2


def test_a_cached_file_is_not_imported_again(files):
    expected = native_logits(decoder_engine(Container(files["int4"]), "native", 1), 140)
    with mock.patch("tensorkiln.api.chatting.import_tflite_bytes", side_effect=AssertionError):
        engine = decoder_engine(Container(files["int4"]), None, 1)
    np.testing.assert_array_equal(native_logits(engine, 140), expected)


def test_a_token_outside_the_vocabulary_is_refused(files):
    engine = decoder_engine(Container(files["dynamic"]), "native", 1)
    with pytest.raises(tensorkiln.ModelError, match=rf"{VOCABULARY} is outside \[0, "):
        engine.decode(VOCABULARY, 0)


def test_a_file_too_large_to_pack_stays_on_litert_by_default(files, monkeypatch):
    monkeypatch.setattr("tensorkiln.api.chatting.MAX_NATIVE_BYTES", 1000)
    assert isinstance(decoder_engine(Container(files[None]), None, 1), LiteRTEngine)


def test_a_cache_that_is_read_before_its_update_is_refused(files):
    module = import_tflite_bytes(Container(files[None]).model().data)
    cache = signatures(module)[0].inputs["kv_cache_k_0"]
    (update,) = cache.users
    reader = next(op for op in update.result.users if isinstance(op, tfl.BatchMatMul))
    reader.replace_with(reader.replace(y=cache))
    with pytest.raises(tensorkiln.ModelError, match="cannot update 'kv_cache_k_0' in place"):
        engine_of(module)


def test_a_composite_runs_as_its_decomposition(files):
    module = import_tflite_bytes(Container(files[None]).model().data)
    for number, op in enumerate([op for op in module.walk() if isinstance(op, tfl.Rsqrt)]):
        body = Func.empty(f"root_{number}", [op.x.type], private=True)
        body.body.block.append(Return([tfl.Rsqrt(*body.arguments).result]))
        module.body.block.append(body)
        options = {"decomposition_subgraph_index": Symbol(body.sym_name)}
        named = {"builtin_code": "STABLEHLO_COMPOSITE", "builtin_options": options}
        op.replace_with(tfl.OtherBuiltin.build(op.inputs, named, [op.result.type]))
    expected = decoded_logits(files[None], TOKENS, 140)
    np.testing.assert_allclose(native_logits(engine_of(module), 140), expected, 0, 1e-3)


def test_both_engines_feed_a_boolean_mask(files):
    module = import_tflite_bytes(Container(files[None]).model().data)
    for signature in signatures(module):
        mask = signature.inputs["mask"]
        users, mask.type = list(mask.users), mask.tensor.with_element(BOOL)
        added = tfl.SelectV2(mask, const(0.0), const(-1e30)).result
        for op in users:
            name = op.fields.operands[op.inputs.index(mask)]
            op.replace_with(op.replace(**{name: added}))
    expected, model = decoded_logits(files[None], TOKENS, 140), export_tflite(module).to_bytes()
    for engine in engine_of(module), LiteRTEngine(lambda file: file.write(model)):
        np.testing.assert_allclose(native_logits(engine, 140), expected, 0, 1e-3)


def test_both_engines_give_one_reply(files):
    flags = "--prompt", "Hi", "--max-tokens", 12, "--engine"
    replies = {succeed("run", files[None], *flags, name) for name in ("native", "litert")}
    assert len(replies) == 1 and replies != {"\n"}
    assert command("run", files[None], *flags, "reference").status == 2


def test_bench_gives_the_rates_of_both_engines(files):
    report = json.loads(succeed("bench", files["int4"], "--json"))
    assert (report["prefilled"], report["decoded"]) == (96, 48)
    assert list(report["engines"]) == ["native", "litert"]
    assert all(min(figures.values()) > 0 for figures in report["engines"].values())
    assert "decode tokens/s" in succeed("bench", files["int4"], "--engine", "native")
