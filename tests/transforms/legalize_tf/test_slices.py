import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample


def random_subscripts(random, shape):
    def item(size):
        if random.random() < 0.3:
            return int(random.integers(-size, size))
        start, stop = (random.choice([None, None, *range(-size - 1, size + 2)]) for _ in range(2))
        return slice(start, stop, random.choice([None, None, 2, -1, -2]))

    items = [item(size) for size in shape]
    start, stop = sorted(random.integers(0, len(shape) + 1, 2))
    items[start:stop] = [...] if stop < len(shape) or random.random() < 0.5 else []
    for _ in range(random.choice([0, 0, 1, 2])):
        items.insert(random.integers(len(items) + 1), None)
    return tuple(items)


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize("rank", range(8))
def test_random_subscripts(rank, shapes):
    random = np.random.default_rng(rank)
    x = sample(*random.integers(2, 5, rank).tolist())
    subscripts = [random_subscripts(random, x.shape) for _ in range(12)]
    check(lambda x: [x[each] for each in subscripts], x, shapes=shapes)


@pytest.mark.parametrize("shape", [(4, 5, 3), (4, 5, 1, 2, 2, 3)])
def test_bounds_that_are_inputs(shape):
    def function(x, i):
        rest = [0] * (len(shape) - 2)
        return [
            x[i],
            x[:, i:],
            x[None, ..., :i],
            x[i::-1, i - 1],
            tf.strided_slice(x, i * tf.ones(2, tf.int32), [4, 4]),
            tf.slice(x, [abs(i), 1, *rest], [1, i + 1 if rest[2:] else -1, *shape[2:]]),
        ]

    check(function, sample(*shape), np.int32(1), also=[[sample(*shape), np.int32(-2)]])


def test_a_masked_index_is_still_an_index():
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 1}
    check(lambda x: tf.strided_slice(x, [2], [3], [1], **masks), sample(4))


def test_a_new_axis_needs_no_slice():
    assert op_names(check(lambda x: x[:, None], sample(2, 3))) == ["tfl.reshape"]
