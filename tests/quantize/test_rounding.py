import numpy as np
import pytest

from support.quantization import model
from support.rules import SAME, t, w
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.quantize.rounding import Grid, fit_weights

INT4 = Grid((-8, 7))


def correlated(rows, depth=80, seed=0):
    mixing = (
        np.random.default_rng(1).standard_normal((depth, depth)) / np.arange(1, depth + 1)[:, None]
    )
    return np.float32(1 + np.random.default_rng(seed).standard_normal((1, rows, depth)) @ mixing)


def nearest(weights):
    scales = np.abs(weights).max(-1, keepdims=True) / 7
    return np.rint(weights / scales) * scales


def error(weights, shift, patches, targets):
    return np.square(patches @ weights.mT + shift - targets).mean()


@pytest.mark.parametrize("per_channel", [True, False])
def test_fitted_weights_beat_the_nearest_on_unseen_rows(per_channel):
    weights, seen, unseen = w(1, 12, 80), correlated(2000), correlated(2000, seed=2)
    grid = INT4._replace(per_channel=per_channel)
    fit = fit_weights(weights, seen, seen @ weights.mT, 400, grid, has_bias=True)
    np.testing.assert_array_equal(fit.stored, np.clip(np.rint(fit.stored), -8, 7))
    assert (len(np.unique(fit.scales)) > 1) == per_channel
    corrected = (unseen @ (weights - nearest(weights)).mT).mean(1)
    plain = error(nearest(weights), corrected, unseen, unseen @ weights.mT)
    assert error(fit.weights, fit.shift, unseen, unseen @ weights.mT) < plain / 4


def test_the_refit_undoes_a_distortion_of_the_inputs():
    weights, exact = w(1, 12, 80), correlated(2000)
    fit = fit_weights(weights, 0.8 * exact, exact @ weights.mT, 400, Grid((-127, 127)), True)
    assert (
        error(fit.weights, fit.shift, 0.8 * exact, exact @ weights.mT)
        < 1e-3 * (exact @ weights.mT).var()
    )


def test_what_does_not_carry_over_to_the_held_out_rows_is_dropped():
    weights, patches = nearest(w(1, 4, 80)), correlated(500)
    targets = patches @ weights.mT
    targets[:, :400] = 2 * targets[:, :400] + 5
    fit = fit_weights(weights, patches, targets, 100, Grid((-7, 7)), has_bias=True)
    np.testing.assert_allclose(fit.weights, weights, atol=1e-6)
    assert not fit.shift.any()


def test_dead_inputs_and_the_floor_under_scales():
    weights, patches = w(2, 3, 8), np.zeros((2, 50, 8), np.float32)
    fit = fit_weights(weights, patches, patches @ weights.mT, 10, Grid((-8, 7), 0.25), False)
    assert (fit.scales >= 0.25).all() and np.abs(fit.weights - weights).max() <= 0.125


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: t.Conv2D(x, w(5, 2, 3, 4), padding=SAME, stride_h=2, dilation_w_factor=2),
        lambda x: t.Conv2D(x, w(6, 2, 2, 2)),
        lambda x: t.DepthwiseConv2D(x, w(1, 3, 2, 8), padding=SAME, depth_multiplier=2),
        lambda x: t.FullyConnected(x, w(3, 28)),
    ],
)
def test_patches_times_matrices_is_the_layer(graph):
    op = next(op for op in model("2x6x7x4", graph).walk() if TflBackend().layer(op))
    layer, x, weights = TflBackend().layer(op), w(2, 6, 7, 4), op.filter.array
    matrices = layer.to_matrices(weights)
    products = np.einsum("rgd,god->rgo", layer.patches(x, matrices.shape[-1], 999, 0), matrices)
    np.testing.assert_allclose(products.ravel(), op.product(x, weights).ravel(), atol=1e-5)
    np.testing.assert_array_equal(layer.from_matrices(matrices, weights.shape), weights)
