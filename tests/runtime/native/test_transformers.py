"""Attention, norms, hybrid layers and caches: each is one kernel, with the values of its ops."""

from functools import partial

import numpy as np
import pytest

from support.native import (
    BY_NAME,
    INT8,
    assert_matches_numpy,
    constant,
    graph,
    guarded,
    layer,
    needs_emulated_arm,
    on_emulated_arm,
    random_array,
    samples,
    typed,
)
from support.tflite_files import run
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import BOOL, F32, I4, I8, Module, Quantized, Tensor, const
from tensorkiln.runtime.native.lowering import lower

X86 = ["avx512-vnni", "avx512", "avx2-vnni", "avx2", "plain"]
ARM = [pytest.param(name, marks=needs_emulated_arm) for name in ("neon-dot", "neon")]


def kinds(func):
    (entry,) = lower([func], BY_NAME["avx2"])[2].entries
    return [group.kind for group in entry.groups if group.ops]


def floats(build, *shapes):
    return graph(build, *(Tensor(shape, F32) for shape in shapes))


def reshaped(x, *shape):
    return tfl.Reshape(x, const(np.int32(shape))).result


def attention(q, k, v, mask=None, beta=1.0):
    scores = tfl.Mul(tfl.BatchMatMul(q, k, adj_y=True).result, const(0.25)).result
    scores = scores if mask is None else tfl.Add(mask, scores).result
    return tfl.BatchMatMul(tfl.Softmax(scores, beta).result, v)


def grouped(q, k, v, mask):
    """A group's heads are rows of the matmuls, and heads again where the mask is added."""
    scores = tfl.BatchMatMul(q, k, adj_y=True).result
    batch, shared, rows, keys = scores.shape
    queries = mask.dim(-2)
    split = reshaped(scores, batch, shared * rows // queries, queries, keys)
    weights = tfl.Softmax(tfl.Add(split, mask).result).result
    return tfl.BatchMatMul(reshaped(weights, *scores.shape), v, adj_y=True)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 70), (5, 64), (67, 131), (128, 9)])
@pytest.mark.parametrize("mask", ["none", "keys", "queries", "both", "heads"])
def test_attention(queries, keys, mask):
    shapes = [(2, 3, queries, 7), (2, 3, keys, 7), (2, 1, keys, 13)]
    masks = {"keys": (2, 1, 1, keys), "queries": (queries, 1), "both": (queries, keys)}
    masks["heads"] = 3, queries, keys
    func = floats(attention, *shapes, *([masks[mask]] if mask in masks else []))
    assert kinds(func) == ["nn.attention"]
    assert_matches_numpy(func)


@pytest.mark.parametrize("hidden", [-1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("seen", [slice(3), slice(70, 90), slice(195, None), slice(0)])
def test_masked_blocks_change_nothing(hidden, seen):
    """The first query sees one key. Another that sees none gets what its ops would give it."""
    func = floats(attention, (20, 4), (200, 4), (200, 5), (20, 200))
    *inputs, mask = samples(func)
    mask[:] = hidden
    mask[1:, seen] = mask[0, 66] = 0
    with np.errstate(invalid="ignore"):
        assert_matches_numpy(func, inputs=[*inputs, mask])


def test_keys_that_no_query_sees_are_not_read():
    func = floats(attention, (3, 4), (256, 4), (256, 5), (3, 256))
    q, k, v, mask = samples(func)
    mask[:, 60:] = -1e9
    (expected,) = guarded(func, [q, k, v, mask])
    k[64:] = v[64:] = np.nan
    np.testing.assert_array_equal(guarded(func, [q, k, v, mask])[0], expected)
    assert np.isfinite(expected).all()


@pytest.mark.parametrize("queries", [1, 18])
def test_heads_that_share_their_keys(queries):
    shapes = (1, 2, 3 * queries, 8), (1, 2, 130, 8), (1, 2, 8, 130), (1, 1, queries, 130)
    func = floats(grouped, *shapes)
    assert kinds(func) == ["nn.attention"]
    assert_matches_numpy(func)


def test_a_boolean_mask_and_capped_logits():
    def build(q, k, v, mask):
        capped = tfl.Tanh(tfl.BatchMatMul(q, k, adj_x=True).result).result
        scores = tfl.SelectV2(mask, capped, const(-1e9)).result
        return tfl.Relu(tfl.BatchMatMul(tfl.Softmax(scores, 3.0).result, v).result)

    shapes = (2, 6, 21), (6, 80), (2, 80, 3)
    func = graph(build, *(Tensor(shape, F32) for shape in shapes), Tensor((21, 80), BOOL))
    assert kinds(func) == ["nn.attention"]
    assert_matches_numpy(func)


def int8_attention(q, k, v):
    scores = typed(tfl.BatchMatMul(q, k, adj_y=True), Quantized(I8, 0.5, 3)).result
    weights = typed(tfl.Softmax(scores), Quantized(I8, 1 / 256, -128)).result
    return typed(tfl.BatchMatMul(weights, v), INT8)


def test_int8_attention_rounds_where_its_ops_do():
    func = graph(int8_attention, *(Tensor((2, length, 8), INT8) for length in (19, 70, 70)))
    assert kinds(func) == ["nn.attention"]
    assert_matches_numpy(func)


def test_what_is_no_attention_stays_apart():
    def weights_are_returned(q, k, v):
        weights = tfl.Softmax(tfl.BatchMatMul(q, k, adj_y=True).result).result
        return {"weights": weights, "result": tfl.BatchMatMul(weights, v).result}

    def heads_merge_with_the_batch(q, k, v):
        scores = reshaped(tfl.BatchMatMul(q, k, adj_y=True).result, 6, 4, 4)
        return tfl.BatchMatMul(reshaped(tfl.Softmax(scores).result, 2, 3, 4, 4), v)

    for build in weights_are_returned, heads_merge_with_the_batch, partial(attention, beta=-1.0):
        func = floats(build, *[(2, 3, 4, 5)] * 3)
        assert "nn.attention" not in kinds(func)
        assert_matches_numpy(func)


def mean(x, axis=-1):
    return tfl.Mean(x, const([axis]), keep_dims=True).result


def inverse_root(variance):
    return tfl.Rsqrt(tfl.Add(variance, const(1e-3)).result).result


def layer_norm(x, axis=-1):
    center = mean(x, axis)
    factor = inverse_root(mean(tfl.SquaredDifference(x, center).result, axis))
    normalized = tfl.Mul(tfl.Sub(x, center).result, factor).result
    return tfl.Add(tfl.Mul(normalized, constant(x.shape[-1:])).result, x)


def folded_layer_norm(x):
    """As tf.nn.batch_normalization writes it."""
    center = mean(x)
    factor = inverse_root(mean(tfl.SquaredDifference(x, center).result))
    factor = tfl.Mul(factor, constant(x.shape[-1:])).result
    shift = tfl.Sub(constant((1, x.dim(-1))), tfl.Mul(center, factor).result).result
    return tfl.Add(tfl.Mul(x, factor).result, shift)


def rms_norm(x):
    return tfl.Mul(x, inverse_root(mean(tfl.Square(x).result)))


@pytest.mark.parametrize("shape", [(3, 2), (2, 3, 64), (5, 131)])
@pytest.mark.parametrize("build", [layer_norm, folded_layer_norm, rms_norm])
def test_norms(build, shape):
    func = floats(build, shape)
    assert kinds(func) == ["nn.rms_norm" if build is rms_norm else "nn.layer_norm"]
    assert_matches_numpy(func)


def test_a_norm_across_rows_or_with_a_shared_part_stays_apart():
    def shared(x):
        factor = inverse_root(mean(tfl.Square(x).result))
        return {"factor": factor, "result": tfl.Mul(x, factor).result}

    for build in shared, partial(layer_norm, axis=0):
        func = floats(build, (4, 9))
        assert not any("norm" in kind for kind in kinds(func))
        assert_matches_numpy(func)


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
def test_a_gate_fuses_into_the_layer_before_it(element):
    def swish(x):
        y = layer(tfl.FullyConnected, x, (21, 9)).result
        return typed(tfl.Mul(typed(tfl.Logistic(y), element).result, y), element)

    func = graph(swish, Tensor((7, 9), element))
    assert kinds(func) == ["tfl.fully_connected"]
    assert_matches_numpy(func)


def hybrid(weights, rows, columns=37, depth=96):
    scales = np.abs(random_array((columns, depth // 32))) / 50 + 1e-5
    # XNNPACK rounds a block's scale to bfloat16, so these have three bits less. Some are subnormal.
    halves = (np.float16(scales * [1, 1e-3, 1]).view(np.int16) & -8 | 8).view(np.float16)
    element = {
        "per-tensor": Quantized(I8, np.float32(0.01), limits=(-127, 127)),
        "per-channel": Quantized(I8, scales[:, 0], axis=0, limits=(-127, 127)),
        "blocks": Quantized(I4, halves, block_size=32),
    }[weights]
    filter, bias = constant((columns, depth), element), constant([columns])
    options = {"asymmetric_quantize_inputs": True}
    return floats(lambda x: tfl.FullyConnected(x, filter, bias, **options), (rows, depth))


def assert_matches_xnnpack(func, run_native):
    (x,) = samples(func)
    x[1:2], x[2:3], x[3:4] = -np.abs(x[1:2]), np.abs(x[2:3]), x[3:4] * 1e4
    model = export_tflite(Module.of(func.clone())).to_bytes()
    (expected,), (found,) = run(model, xnnpack=True, x0=x).values(), run_native(func, [x])
    peaks = np.abs(expected).max(-1, keepdims=True)
    np.testing.assert_allclose(found / peaks, expected / peaks, 0, 1e-5)


@pytest.mark.parametrize("rows", [1, 4, 29])
@pytest.mark.parametrize("weights", ["per-tensor", "per-channel", "blocks"])
def test_a_hybrid_layer_rounds_its_input_as_xnnpack_does(weights, rows):
    assert_matches_xnnpack(hybrid(weights, rows), guarded)


@pytest.mark.parametrize("weights", ["per-channel", "blocks"])
def test_a_row_of_zeros_gives_the_bias(weights):
    (found,) = guarded(hybrid(weights, 1), [np.zeros((1, 96), np.float32)])
    np.testing.assert_array_equal(found[0], constant([37]).array)


@pytest.mark.parametrize(("weights", "bits"), [("per-channel", 8), ("blocks", 4.5)])
def test_functions_share_weights_that_stay_narrow(weights, bits):
    tall = hybrid(weights, 30, columns=256)
    (op,) = (x for x in tall.body.block if isinstance(x, tfl.FullyConnected))
    short = floats(lambda x: tfl.FullyConnected(x, op.filter.op.clone().result), (1, 96))
    constants = lower([tall, short], BY_NAME["avx2"])[1]
    assert len(constants) < 256 * (96 * bits / 8 + 16)


@pytest.mark.parametrize("name", X86 + ARM)
def test_every_target(name, tmp_path):
    run = partial(guarded, target=BY_NAME[name])
    if name not in X86:
        run = partial(on_emulated_arm, target=BY_NAME[name], folder=tmp_path)
    for weights in "per-channel", "blocks":
        assert_matches_xnnpack(hybrid(weights, 13), run)
    assert_matches_numpy(floats(layer_norm, (3, 75)), run)
    assert_matches_numpy(floats(attention, (2, 35, 7), (140, 7), (140, 9), (35, 140)), run)


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
def test_a_depthwise_layer_of_one_tap(element):
    def build(x):
        return layer(tfl.DepthwiseConv2D, x, (1, 1, 1, 83))

    assert_matches_numpy(graph(build, Tensor((2, 3, 5, 83), element)))


@pytest.mark.parametrize("kind", [tfl.ReduceAny, tfl.ReduceAll])
def test_reductions_of_masks(kind):
    assert_matches_numpy(graph(lambda x: kind(x, const([1])), Tensor((40, 2), BOOL)))
