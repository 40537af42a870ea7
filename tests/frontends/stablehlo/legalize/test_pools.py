import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.jax_programs import cases, check, floats

IMAGE, ROWS = floats(2, 7, 6, 3), floats(2, 9, 3)
TORCH_PADDING = ((0, 0), (1, 1), (1, 1), (0, 0))


def maximum(x, window, strides, padding="VALID", **dilations):
    return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding, **dilations)


def total(x, window, strides, padding="VALID", **dilations):
    return lax.reduce_window(x, 0.0, lax.add, window, strides, padding, **dilations)


def average_inside(x, window, strides, padding):
    ones = jnp.ones((1, *x.shape[1:-1], 1))
    return total(x, window, strides, padding) / total(ones, window, strides, padding)


@cases(
    {
        "max": (lambda x: maximum(x, (1, 2, 2, 1), (1, 2, 2, 1)), "max_pool_2d"),
        "max, same": (lambda x: maximum(x, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"), "max_pool_2d"),
        "max along the width": (lambda x: maximum(x, (1, 1, 3, 1), (1, 1, 2, 1)), "max_pool_2d"),
        "max, padded": (
            lambda x: maximum(x, (1, 3, 3, 1), (1, 2, 2, 1), TORCH_PADDING),
            "padv2 max_pool_2d",
        ),
        "max after relu": (
            lambda x: maximum(nn.relu(x), (1, 3, 3, 1), (1, 2, 2, 1), TORCH_PADDING),
            "relu pad max_pool_2d",
        ),
        "average": (lambda x: total(x, (1, 3, 3, 1), (1, 2, 2, 1)) / 9, "average_pool_2d"),
        "average of what is inside": (
            lambda x: average_inside(x, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
            "average_pool_2d",
        ),
        "average that counts padding": (
            lambda x: total(x, (1, 3, 3, 1), (1, 1, 1, 1), "SAME") / 9,
            "average_pool_2d mul",
        ),
        "cumsum": (lambda x: x.cumsum(2), "cumsum"),
        "cumsum from the end": (lambda x: lax.cumsum(x, 1, reverse=True), "cumsum"),
    }
)
@pytest.mark.parametrize("shapes", [None, ["b, 7, 6, 3"]], ids=["static", "dynamic"])
def test_recovers_the_builtin(case, shapes):
    function, builtins = case
    assert check(function, IMAGE, shapes=shapes) == builtins.split()


@cases(
    {
        "channels first": (lambda x: total(x, (1, 1, 3, 2), (1, 1, 2, 1), "SAME"), IMAGE),
        "one axis": (
            lambda x: (maximum(x, (1, 3, 1), (1, 2, 1)), total(x, (1, 1, 2), (1,) * 3)),
            ROWS,
        ),
        "no batch": (lambda x: maximum(x, (2, 2, 1), (2, 2, 1), "SAME"), IMAGE[0]),
        "a vector": (lambda x: total(x, (3,), (2,), "SAME"), ROWS[0, :, 0]),
        "three axes": (lambda x: maximum(x, (1, 2, 3, 2), (1, 2, 1, 1), "SAME"), IMAGE),
        "uneven counts": (
            lambda x: average_inside(x, (1, 3, 3, 1), (1, 2, 2, 1), TORCH_PADDING),
            IMAGE,
        ),
        "dilations": (
            lambda x: total(
                x, (1, 3, 1), (1, 2, 1), base_dilation=(1, 2, 1), window_dilation=(1, 3, 1)
            ),
            ROWS,
        ),
        "minimum": (
            lambda x: lax.reduce_window(x, np.inf, lax.min, (1, 7, 1), (1, 1, 1), "SAME"),
            ROWS,
        ),
        "a floor": (
            lambda x: lax.reduce_window(x, 0.5, lax.max, (1, 2, 1), (1, 1, 1), "SAME"),
            ROWS,
        ),
        "running": (lambda x: (x.cumprod(1), lax.cummax(x, 1), lax.cummin(x, 1, True)), ROWS),
        "running log-sum-exp": (lambda x: lax.cumlogsumexp(x, 1), ROWS),
        "integers": (lambda x: (x.cumsum(1), lax.cummax(x, 2)), (3 * ROWS).astype(np.int32)),
    }
)
def test_agrees_with_xla(case):
    check(*case)


def test_dynamic_height_and_width():
    def pools(x):
        return maximum(x, (1, 2, 2, 1), (1, 2, 2, 1)), total(x, (1, 3, 3, 1), (1,) * 4, "SAME")

    check(pools, floats(1, 4, 6, 3), shapes=["b, 2*h, 2*w, 3"], also=[[floats(2, 8, 2, 3)]])


def test_padding_that_depends_on_a_dynamic_size():
    def pool(x):
        return maximum(x, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    check(pool, IMAGE, shapes=["2, h, w, 3"], also=[[IMAGE[:, :4, :3]]])


def test_cumsum_along_a_dynamic_axis():
    def sums(x):
        return x.cumsum(1), lax.cumsum(x, 1, reverse=True)

    check(sums, ROWS, shapes=["2, t, 3"], also=[[ROWS[:, :4]]])
