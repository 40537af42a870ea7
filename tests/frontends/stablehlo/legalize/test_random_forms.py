"""The general forms of the ops with many parameters, drawn at random."""

import numpy as np
import pytest
from jax import lax

from support.jax_programs import check, floats

pytestmark = pytest.mark.parametrize("seed", range(4))


def _indexing(random):
    """An operand, indices that often leave it, a window, and the roles of their axes."""
    shape = random.integers(1, 5, random.integers(1, 5)).tolist()
    axes = random.permutation(len(shape)).tolist()
    batching = sorted(axes[: random.integers(len(shape))][:2])
    others = [axis for axis in axes if axis not in batching]
    indexed = others[: random.integers(1, len(others) + 1)]
    collapsed = sorted(axis for axis in others if random.random() < 0.5)
    window = [random.choice([n, random.integers(n) + 1]).item() for n in shape]
    window = [1 if axis in collapsed + batching else n for axis, n in enumerate(window)]
    outer = [shape[axis] for axis in batching] + random.integers(1, 4, random.integers(3)).tolist()
    order = random.permutation(len(outer)).tolist()
    indices = random.integers(-1, 4, [*(outer[i] for i in order), len(indexed)], np.int32)
    rank = len(outer) + len(others) - len(collapsed)
    offsets = sorted(random.permutation(rank)[len(outer) :].tolist())
    roles = offsets, collapsed, indexed, batching, map(order.index, range(len(batching)))
    return floats(*shape), indices, window, list(map(tuple, roles))


def test_gather(seed):
    x, indices, window, roles = _indexing(np.random.default_rng(seed))
    numbers = lax.GatherDimensionNumbers(*roles)
    check(lambda x, i: lax.gather(x, i, numbers, window, mode="promise_in_bounds"), x, indices)


def test_scatter(seed):
    x, indices, window, roles = _indexing(np.random.default_rng(seed))
    updates = floats(*lax.gather(x, indices, lax.GatherDimensionNumbers(*roles), window).shape)
    numbers, scatter = lax.ScatterDimensionNumbers(*roles), (lax.scatter_add, lax.scatter_max)
    check(lambda *operands: scatter[seed % 2](*operands, numbers), x, indices, updates)


def test_convolution(seed):
    random = np.random.default_rng(seed)
    count, groups = random.integers(1, 4).item(), random.choice([1, 1, 2]).item()
    strides, spread, dilations = (
        random.integers(1, random.choice([2, 4]), count).tolist() for _ in range(3)
    )
    padding = random.integers(0, 4, (count, 2)).tolist()
    layouts = [tuple(random.permutation(count + 2).tolist()) for _ in range(3)]
    x = floats(2, 2, *random.integers(5, 7, count)).transpose(np.argsort(layouts[0]))
    kernel = floats(4, 2 // groups, *random.integers(1, 3, count)).transpose(np.argsort(layouts[1]))
    geometry = strides, padding, spread, dilations, lax.ConvDimensionNumbers(*layouts), groups
    check(lambda x: lax.conv_general_dilated(x, kernel, *geometry), x)


def test_reduce_window(seed):
    random = np.random.default_rng(seed)
    x = floats(*random.integers(4, 7, random.integers(1, 5)))
    moves = random.random(x.ndim) < 0.6
    sizes, strides = (np.where(moves, random.integers(1, 4, x.ndim), 1).tolist() for _ in range(2))
    padding = "SAME" if seed % 3 else random.integers(-1, 3, (x.ndim, 2)).clip(0).tolist()
    initial, body = ((0.0, lax.add), (-np.inf, lax.max))[seed % 2]
    check(lambda x: lax.reduce_window(x, initial, body, sizes, strides, padding).clip(-9), x)
