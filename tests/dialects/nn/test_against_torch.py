"""Verification evaluates a decomposition on both sides, so only a framework can judge one."""

import numpy as np
import pytest
import torch
from torch.nn import functional as f

from support.mlir import op_names
from support.nn_graphs import check, normal
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.ir import const

t = torch.from_numpy
WIDE = np.concatenate([np.linspace(-9, 9, 58), [-200, 200]]).astype(np.float32).reshape(20, 3)

ACTIVATIONS = [
    (nn.Gelu, {}, f.gelu),
    (nn.Gelu, {"approximate": True}, lambda x: f.gelu(x, approximate="tanh")),
    (nn.Silu, {}, f.silu),
    (nn.Mish, {}, f.mish),
    (nn.HardSwish, {}, f.hardswish),
    (nn.HardSigmoid, {}, f.hardsigmoid),
    (nn.LogSigmoid, {}, f.logsigmoid),
    (nn.Elu, {}, f.elu),
    (nn.Elu, {"alpha": 0.5}, lambda x: f.elu(x, 0.5)),
    (nn.Celu, {"alpha": 2.0}, lambda x: f.celu(x, 2.0)),
    (nn.LeakyRelu, {"alpha": 0.1}, lambda x: f.leaky_relu(x, 0.1)),
    (nn.HardShrink, {}, f.hardshrink),
    (nn.SoftShrink, {"threshold": 1.5}, lambda x: f.softshrink(x, 1.5)),
    (nn.TanhShrink, {}, f.tanhshrink),
    (nn.Softmax, {"axes": (0,)}, lambda x: f.softmax(x, 0)),
    (nn.LogSoftmax, {}, lambda x: f.log_softmax(x, -1)),
    (nn.L2Norm, {"epsilon": 1e-12}, f.normalize),
]


@pytest.mark.parametrize(("kind", "attributes", "theirs"), ACTIVATIONS)
def test_activation(kind, attributes, theirs):
    right = theirs(t(WIDE))
    check(lambda x: b.op(kind, x, **attributes), right, WIDE)
    check(lambda x: b.Expr(kind(x.value, **attributes).decomposed()), right, WIDE)


def test_every_activation_is_held_against_torch():
    assert set(nn.ACTIVATIONS.values()) <= {kind for kind, _, _ in ACTIVATIONS}


def test_prelu_is_one_builtin():
    slope = normal(3)
    module = check(lambda x: b.op(nn.PRelu, x, slope), f.prelu(t(WIDE), t(slope)), WIDE)
    assert op_names(module) == ["tfl.prelu"]


X, GAIN, BIAS = normal(2, 6, 4, 6) * 3 + 1, normal(6), normal(6, seed=1)
NORMS = {
    "layer": (
        lambda x: b.op(nn.LayerNorm, x, GAIN, BIAS),
        lambda x: f.layer_norm(x, [6], t(GAIN), t(BIAS)),
    ),
    "rms": (
        lambda x: b.op(nn.RmsNorm, x, axes=(-2, -1), epsilon=0.1),
        lambda x: f.rms_norm(x, [4, 6], eps=0.1),
    ),
    "group": (
        lambda x: b.op(nn.GroupNorm, x, GAIN, BIAS, axis=1, groups=2),
        lambda x: f.group_norm(x, 2, t(GAIN), t(BIAS)),
    ),
    "instance": (
        lambda x: b.op(nn.InstanceNorm, x, None, BIAS, axis=1),
        lambda x: f.instance_norm(x, bias=t(BIAS)),
    ),
    "batch": (
        lambda x: b.op(nn.BatchNorm, x, BIAS, GAIN**2, GAIN, axis=1),
        lambda x: f.batch_norm(x, t(BIAS), t(GAIN**2), t(GAIN)),
    ),
    "local response": (
        lambda x: b.op(nn.LocalResponseNorm, x, before=2, after=1, bias=1.0, alpha=0.1, beta=0.75),
        lambda x: f.local_response_norm(x.movedim(-1, 1), 4, 0.4).movedim(1, -1),
    ),
}


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize("name", NORMS)
def test_norm(name, dynamic):
    ours, theirs = NORMS[name]
    check(ours, theirs(t(X)), X, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("masking", ["none", "causal", "boolean", "added"])
def test_attention(masking, shared, dynamic):
    arrays = normal(2, 4, 5, 8), normal(2, shared, 5, 8, seed=1), normal(2, shared, 5, 3)
    mask = {"boolean": normal(5, 5) + np.eye(5) * 9 > 0, "added": normal(4, 5, 5)}.get(masking)
    causal = masking == "causal"
    right = f.scaled_dot_product_attention(
        *map(t, arrays), None if mask is None else t(mask), 0, causal, scale=0.3, enable_gqa=True
    )

    def graph(*xs):
        return b.op(nn.Attention, *xs, mask, scale=0.3, causal=causal)

    check(graph, right, *arrays, dynamic=dynamic)


@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("mask_shape", [(512, 512), (2, 1, 1, 512), (4, 1, 512)])
def test_attention_over_a_long_sequence(shared, mask_shape):
    arrays = normal(2, 4, 512, 4), normal(2, shared, 512, 4, seed=1), normal(2, shared, 512, 3)
    mask = normal(*mask_shape, seed=2)
    right = f.scaled_dot_product_attention(*map(t, arrays), t(mask), scale=0.3, enable_gqa=True)
    op = nn.Attention(*map(const, (*arrays, mask)), scale=0.3)
    np.testing.assert_allclose(op.compute(*arrays, mask), right, atol=1e-5)


@pytest.mark.parametrize("width", [6, 8])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding_multiplies_complex_numbers(interleaved, width):
    x, angles = normal(2, 5, width), normal(5, 3)
    u, v = (slice(0, 6, 2), slice(1, 6, 2)) if interleaved else (slice(0, 3), slice(3, 6))
    turned, right = (x[..., u] + 1j * x[..., v]) * np.exp(1j * angles), x.copy()
    right[..., u], right[..., v] = turned.real, turned.imag
    tables = np.cos(angles), np.sin(angles)
    check(lambda x: b.op(nn.RotaryEmbedding, x, *tables, interleaved=interleaved), right, x)


def test_cache_update():
    cache, update = normal(2, 6, 3), normal(2, 2, 3)
    right = t(cache).slice_scatter(t(update), 1, 3, 5)
    check(lambda *xs: b.op(nn.CacheUpdate, *xs, axis=1), right, cache, update, np.array(3, "i4"))


def _window(seed):
    """A seeded input and geometry, with each size fixed or dynamic."""
    pick = np.random.default_rng(seed).choice
    rank = int(pick([1, 2, 2, 3]))
    sizes, strides, dilations, pads, space = (
        pick(options, rank).tolist()
        for options in ([2, 3, 4], [1, 2, 3], [1, 1, 1, 2], [0, 1], [7, 8, 9])
    )
    attributes = {"strides": strides, "pads": np.repeat(pads, 2).tolist(), "channels_first": True}
    dynamic = (0, 2) if pick(3) == 0 else ()
    return normal(2, 4, *space), sizes, dilations, pads, attributes, dynamic, pick


@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed):
    x, sizes, dilations, pads, window, dynamic, pick = _window(seed)
    groups = int(pick([1, 2, 4]))
    weight, bias = normal(8, 4 // groups, *sizes) / 4, normal(8)
    convolve = getattr(f, f"conv{len(sizes)}d")
    right = convolve(t(x), t(weight), t(bias), window["strides"], pads, dilations, groups)
    kernel = np.moveaxis(weight, (0, 1), (-1, -2))

    def graph(x):
        return b.op(nn.Conv, x, kernel, bias, dilations=dilations, **window)

    check(graph, right, x, dynamic=dynamic)


@pytest.mark.parametrize("seed", range(32))
def test_transposed_convolution(seed):
    x, sizes, dilations, pads, window, dynamic, pick = _window(seed)
    groups, strides = int(pick([1, 1, 2])), window["strides"]
    extras = [int(pick(max(both))) for both in zip(strides, dilations)]
    weight, bias = normal(4, 3, *sizes) / 4, normal(3 * groups)
    convolve = getattr(f, f"conv_transpose{len(sizes)}d")
    right = convolve(t(x), t(weight), t(bias), strides, pads, extras, groups, dilations)
    kernel = np.moveaxis(weight, (0, 1), (-1, -2))
    growth = [new - old * n for new, old, n in zip(right.shape[2:], x.shape[2:], strides)]

    def graph(x):
        space = b.vector(size * n + more for size, n, more in zip(x.sizes[2:], strides, growth))
        options = {"dilations": dilations, "groups": groups, **window}
        return b.op(nn.ConvTranspose, x, kernel, bias, space, **options)

    check(graph, right, x, dynamic=dynamic)


@pytest.mark.parametrize("seed", range(48))
def test_pool(seed):
    x, sizes, dilations, pads, window, dynamic, pick = _window(seed)
    ceil_mode, counts_padding = bool(pick(2)), bool(pick(2))
    window |= {"sizes": sizes, "ceil_mode": ceil_mode}
    given = t(x), sizes, window["strides"], pads
    right = getattr(f, f"max_pool{len(sizes)}d")(*given, dilations, ceil_mode)
    check(lambda x: b.op(nn.MaxPool, x, dilations=dilations, **window), right, x, dynamic=dynamic)
    right = getattr(f, f"avg_pool{len(sizes)}d")(*given, ceil_mode, counts_padding)
    window["counts_padding"] = counts_padding
    check(lambda x: b.op(nn.AveragePool, x, **window), right, x, dynamic=dynamic)


@pytest.mark.parametrize("counts", [(1, 1), (2, 3), (3, 4)])
def test_adaptive_pool(counts):
    for is_max, theirs in ((True, f.adaptive_max_pool2d), (False, f.adaptive_avg_pool2d)):
        options = {"counts": counts, "is_max": is_max, "channels_first": True}
        check(lambda x, o=options: b.op(nn.AdaptivePool, x, **o), theirs(t(X), counts), X)


NEAREST = {"method": nn.Interpolation.NEAREST}
RESIZES = [
    ("nearest", {}, NEAREST | {"grid": nn.Grid.ASYMMETRIC, "rounding": nn.Rounding.FLOOR}),
    ("nearest-exact", {}, NEAREST),
    ("bilinear", {}, {}),
    ("bilinear", {"align_corners": True}, {"grid": nn.Grid.ALIGN_CORNERS}),
    ("bilinear", {"antialias": True}, {"antialias": True, "exclude_outside": True}),
    ("bicubic", {}, {"method": nn.Interpolation.CUBIC}),
]


@pytest.mark.parametrize("dynamic", [(), (0, 2)])
@pytest.mark.parametrize("sizes", [(8, 13), (3, 5)])
@pytest.mark.parametrize(("mode", "theirs", "ours"), RESIZES)
def test_resize(mode, theirs, ours, sizes, dynamic):
    right = f.interpolate(t(X), sizes, mode=mode, **theirs)
    check(lambda x: b.op(nn.Resize, x, sizes, axes=(2, 3), **ours), right, X, dynamic=dynamic)


def test_resize_by_a_scale_that_the_sizes_do_not_tell():
    x = normal(1, 2, 5)
    right = f.interpolate(t(x), scale_factor=1.5, mode="linear")
    check(lambda x: b.op(nn.Resize, x, [7], axes=(2,), scales=(1.5,)), right, x)
