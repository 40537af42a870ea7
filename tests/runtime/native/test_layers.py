"""Convolutions, products and pools of odd sizes, against NumPy and against XNNPACK."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.native import (
    BY_NAME,
    INT8,
    assert_matches_numpy,
    check,
    constant,
    graph,
    guarded,
    layer,
    random_array,
    samples,
    typed,
)
from support.tflite_files import run
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import F16, F32, I8, I32, U8, Module, Quantized, Tensor, const
from tensorkiln.runtime.native.kernels import matmul, winograd
from tensorkiln.runtime.native.lowering import bands, convolutions, lower

ELEMENTS = st.sampled_from([F32, INT8])
ACTIVATIONS = st.sampled_from([tfl.Activation.NONE, tfl.Activation.RELU, tfl.Activation.RELU6])
PADDINGS = st.sampled_from([tfl.Padding.SAME, tfl.Padding.VALID])
IMAGES = st.tuples(st.integers(1, 2), st.integers(1, 13), st.integers(1, 13))
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
WINDOWS = st.tuples(st.integers(1, 5), st.sampled_from([1, 2, 3, 4, 11]))
SAME = {"padding": tfl.Padding.SAME}


@st.composite
def geometries(draw):
    names = "stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"
    options = dict(zip(names, draw(PAIRS) + draw(PAIRS)))
    return options | {"padding": draw(PADDINGS), "fused_activation_function": draw(ACTIVATIONS)}


def check_unless_empty(build, shape, element):
    func = graph(build, Tensor(shape, element))
    assume(func.returned[0].tensor.size)
    assert_matches_numpy(func)


@settings(max_examples=70)
@given(
    IMAGES,
    st.integers(1, 19),
    st.integers(1, 43),
    st.integers(1, 3),
    WINDOWS,
    geometries(),
    ELEMENTS,
)
def test_convolution(image, depth, channels, groups, window, options, element):
    filter = channels * groups, *window, depth
    shape = *image, depth * groups
    check_unless_empty(lambda x: layer(tfl.Conv2D, x, filter, **options), shape, element)


@settings(max_examples=50)
@given(IMAGES, st.integers(1, 35), st.sampled_from([1, 1, 1, 3]), WINDOWS, geometries(), ELEMENTS)
def test_depthwise(image, channels, multiplier, window, options, element):
    filter = 1, *window, channels * multiplier
    shape = *image, channels
    check_unless_empty(lambda x: layer(tfl.DepthwiseConv2D, x, filter, **options), shape, element)


@settings(max_examples=30)
@given(IMAGES, st.integers(1, 9), st.integers(1, 19), WINDOWS, PAIRS, PADDINGS, ELEMENTS)
def test_transposed_convolution(image, depth, channels, window, strides, padding, element):
    sizes = Window(window, strides, padding).output_sizes(image[1:])
    assume(all(sizes))

    def build(x):
        like = layer(tfl.Conv2D, x, (channels, *window, depth))
        operands = const([*image, channels]), like.filter, x, like.bias
        op = tfl.TransposeConv(*operands, padding=padding, stride_h=strides[0], stride_w=strides[1])
        return typed(op, like.result.element)

    check(build, (image[0], *sizes, depth), element=element)


@settings(max_examples=30)
@given(st.integers(1, 25), st.integers(1, 70), st.integers(1, 70), st.booleans(), ELEMENTS)
def test_fully_connected(rows, depth, units, keep, element):
    def build(x):
        return layer(tfl.FullyConnected, x, (units, depth), keep_num_dims=keep)

    check(build, (1, rows, depth), element=element)


@pytest.mark.parametrize("element", [F32, INT8])
def test_long_rows_are_staggered(element):
    def build(x):
        wide = layer(tfl.Conv2D, x, (512, 1, 1, 512)).result
        return {"wide": wide, "flat": layer(tfl.FullyConnected, x, (3, 1024)).result}

    check(build, (1, 12, 13, 512), element=element)


@pytest.mark.parametrize("element", [F32, INT8])
def test_rows_meet_large_weights_in_blocks(element):
    with mock.patch.multiple(matmul, CACHED_WEIGHTS=0, CACHED_ROWS=3000):
        check(lambda x: layer(tfl.FullyConnected, x, (37, 21)), (601, 21), element=element)


@settings(max_examples=30)
@given(PAIRS, st.tuples(*[st.integers(1, 70)] * 3), st.tuples(*[st.booleans()] * 3), ELEMENTS)
def test_batch_matmul(batch, sizes, flags, element):
    (rows, depth, columns), (adj_x, adj_y, is_constant) = sizes, flags
    x_shape = batch[0], 1, *(rows, depth)[:: -1 if adj_x else 1]
    y_shape = batch[1], *(depth, columns)[:: -1 if adj_y else 1]

    def build(x, y):
        op = tfl.BatchMatMul(x, constant(y_shape[1:], element) if is_constant else y, adj_x, adj_y)
        return op if element is F32 else typed(op, Quantized(I8, 0.7, 3))

    check(build, x_shape, y_shape, element=element)


@settings(max_examples=40)
@given(
    st.sampled_from([tfl.MaxPool2D, tfl.AveragePool2D]),
    IMAGES,
    st.integers(1, 37),
    WINDOWS,
    PAIRS,
    PADDINGS,
    ELEMENTS,
)
def test_pools(kind, image, channels, window, strides, padding, element):
    check_unless_empty(lambda x: kind(x, *window, *strides, padding), (*image, channels), element)


WINOGRAD_CASES = [
    (element, window, variant)
    for element in (F32, INT8)
    for taps in ((3, 3), (1, 3), (3, 1))
    for strides in ((1, 1), (2, 2), (1, 2))
    for window in [Window(taps, strides, tfl.Padding.VALID)]
    for variant in winograd.variants_for(window, is_float=element is F32)
]


@pytest.mark.parametrize(("element", "window", "variant"), WINOGRAD_CASES)
@settings(max_examples=6)
@given(
    st.integers(6, 26),
    st.integers(6, 14),
    st.integers(1, 21),
    st.integers(1, 21),
    PADDINGS,
    st.sampled_from(["avx2", "avx2-vnni"]),
)
def test_winograd_equals_direct(
    element, window, variant, height, width, depth, channels, padding, target
):
    """Every odd width is also cut into slabs, and with one row of taps is a sequence."""
    strides = dict(zip(["stride_h", "stride_w"], window.strides))
    height, width = max(height, variant.down.span), max(width, variant.across.span)
    height = 1 if width % 2 and window.sizes[0] == 1 else height
    func = graph(
        lambda x: layer(
            tfl.Conv2D, x, (channels, *window.sizes, depth), padding=padding, **strides
        ),
        Tensor((2, height, width, depth), element),
    )
    results, slabs = [], {"SLAB": 1 if width % 2 else 2**30, "MIN_SLAB_TILES": 1}
    for choice in variant, None:
        with mock.patch.multiple(winograd, best_variant=mock.Mock(return_value=choice), **slabs):
            results += guarded(func, samples(func), BY_NAME[target])
    np.testing.assert_allclose(*results, 0, 1e-5 * np.abs(results[1]).max() * (element is F32))


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
@pytest.mark.parametrize(
    ("shape", "stride"), [((1, 150, 99), 1), ((1, 201, 180), 2), ((2, 1, 7001), 1)]
)
def test_large_layers_with_a_residual(shape, stride, element):
    def build(x):
        options = {"stride_h": stride, "stride_w": stride, **SAME}
        wide, narrow = (
            layer(tfl.Conv2D, x, (40, min(taps, shape[1]), taps, 32), **options) for taps in (3, 1)
        )
        return typed(tfl.Add(narrow.result, wide.result), element)

    check(build, (*shape, 32), element=element)


def test_winograd_gives_way_where_its_sums_would_overflow():
    def build(x):
        filter = const(np.full((16, 3, 3, 128), 127), Quantized(I8, 1.0))
        return typed(tfl.Conv2D(x, filter, **SAME), Quantized(I8, 3e5))

    extreme = [np.full((1, 16, 16, 128), 127, np.int8)]
    check(build, extreme[0].shape, element=Quantized(I8, 1.0, -128), inputs=extreme)


@pytest.mark.parametrize("name", ["avx2", "avx2-vnni"])
def test_unsigned_weights_with_a_zero_point(name):
    def build(x):
        filter = constant((9, 3, 3, 8), Quantized(U8, 1 / 900, 90))
        return tfl.Conv2D(x, filter, const(np.arange(9), Quantized(I32, 1 / 9000)), **SAME)

    def run(func, inputs):
        return guarded(func, inputs, BY_NAME[name])

    check(build, (1, 9, 9, 8), element=Quantized(U8, 0.1, 120), run=run)


def test_narrow_weights_of_float_layers_are_widened():
    def build(x):
        half = tfl.Dequantize(const(random_array((5, 7)), F16))
        hidden = tfl.FullyConnected(x, half.result, keep_num_dims=True).result
        filter = constant((1, 1, 2, 5), Quantized(I8, [1, 2, 3, 4, 5], axis=3))
        return tfl.DepthwiseConv2D(hidden, filter)

    check(build, (1, 1, 2, 7))


@pytest.mark.parametrize("target", ["avx2", "avx2-vnni"])
@pytest.mark.parametrize(("window", "stride"), [(1, 1), (3, 1), (4, 2)])
def test_a_hybrid_convolution_rounds_each_image_as_xnnpack_does(window, stride, target):
    element = Quantized(I8, np.float32(np.linspace(0.01, 0.02, 21)), axis=0, limits=(-127, 127))
    weights = constant((21, window, window, 6), element), constant([21])
    func = graph(
        lambda x: tfl.Conv2D(x, *weights, stride_h=stride, **SAME), Tensor((2, 9, 7, 6), F32)
    )
    (x,) = samples(func)
    x[1] = np.abs(x[1]) * 5
    (expected,) = run(
        export_tflite(Module.of(func.clone())).to_bytes(), xnnpack=True, x0=x
    ).values()
    (found,) = guarded(func, [x], BY_NAME[target])
    np.testing.assert_allclose(found, expected, 0, 1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("zero_point", [-128, 0, 127])
@pytest.mark.parametrize("gain", [1e-3, 0.2, 3e4])
def test_results_saturate_however_far_out_they_are(gain, zero_point):
    def build(x):
        op = tfl.FullyConnected(x, constant((112, 2000), Quantized(I8, 1.0)))
        return typed(op, Quantized(I8, 1 / 32 / gain, zero_point))

    check(build, (7, 2000), element=INT8)


@settings(max_examples=40)
@given(
    st.integers(9, 24),
    st.lists(st.tuples(st.booleans(), st.integers(1, 5), geometries()), min_size=2, max_size=4),
    st.integers(0, 3),
    st.sampled_from([1, 3000]),
    ELEMENTS,
)
def test_a_chain_gives_the_same_bits_in_bands(height, layers, padding, band, element):
    def build(x):
        for is_depthwise, rows, options in layers:
            x = tfl.Pad(x, const([[0, 0], [padding, 1], [1, padding], [0, 0]])).result
            kind, filter = (tfl.DepthwiseConv2D, 1) if is_depthwise else (tfl.Conv2D, 5)
            x = layer(kind, x, (filter, rows, 2, 5), **options).result
            assume(x.tensor.size)
            x = tfl.Maximum(x, constant(x.shape, x.element)).result
        return {"y": x}

    func = graph(build, Tensor((1, height, 8, 5), element))
    (whole,) = guarded(func, samples(func))
    with mock.patch.object(convolutions, "LARGE_IMAGE", 0), mock.patch.object(bands, "BAND", band):
        np.testing.assert_array_equal(*guarded(func, samples(func)), whole)


def test_a_large_image_between_layers_is_never_stored_whole():
    def build(x):
        wide = layer(tfl.Conv2D, x, (128, 1, 1, 4)).result
        wide = layer(tfl.DepthwiseConv2D, wide, (1, 3, 3, 128), **SAME).result
        return layer(tfl.Conv2D, wide, (4, 1, 1, 128))

    func = graph(build, Tensor((1, 96, 96, 4), F32))
    assert lower([func], BY_NAME["avx2"])[2].arena_size < 96 * 96 * 128 * 4 / 3
    assert_matches_numpy(func)


def test_every_int8_layer_equals_xnnpack():
    def build(x):
        relu6 = {"fused_activation_function": tfl.Activation.RELU6}
        a = layer(tfl.Conv2D, x, (24, 3, 3, 16), **SAME, **relu6).result
        b = layer(tfl.DepthwiseConv2D, a, (1, 3, 3, 24), **SAME).result
        c = layer(tfl.Conv2D, b, (16, 1, 1, 24)).result
        d = typed(tfl.Add(c, x), Quantized(I8, np.float32(0.041), 5)).result
        e = typed(tfl.Sub(c, d), Quantized(I8, np.float32(0.037), -2)).result
        f = tfl.AveragePool2D(e, 2, 2, 2, 2).result
        g = tfl.MaxPool2D(f, 3, 3, **SAME).result
        h = layer(tfl.FullyConnected, g, (10, 16)).result
        return dict(zip("abcdefgh", (a, b, c, d, e, f, g, h)))

    func = graph(build, Tensor((1, 16, 16, 16), INT8))
    (x,) = samples(func)
    expected = run(export_tflite(Module.of(func.clone())).to_bytes(), xnnpack=True, x0=x)
    for name, found in zip("abcdefgh", guarded(func, [x])):
        assert len(np.unique(found)) > 30
        np.testing.assert_array_equal(found, expected[name], name)
