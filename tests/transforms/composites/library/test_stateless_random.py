import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.oracle import check, converted, refusal, sample, traced
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.runtime.litert import LiteRT

SEED = np.int32([7, -3])
random = tf.random


@pytest.mark.parametrize("shapes", [None, [[2], [None, 7]]], ids=["fixed", "dynamic"])
def test_a_seed_gives_tensorflows_numbers(shapes):
    def draw(seed, x):
        shape = tf.shape(x)
        return [
            random.stateless_uniform(shape, seed),
            random.stateless_normal(shape, seed),
            random.stateless_truncated_normal(shape, seed),
            random.stateless_uniform(shape, seed, -5, 2**31 - 1, tf.int32),
        ]

    other = np.int32([0, 1]), sample(2 if shapes else 51, 7)
    check(draw, SEED, sample(51, 7), shapes=shapes, also=[other])


def test_the_first_versions_take_the_seed_itself():
    def draw(seed):
        given = {"shape": [5], "seed": seed}
        return [
            tf.raw_ops.StatelessRandomNormal(**given),
            tf.raw_ops.StatelessRandomUniformInt(**given, minval=3, maxval=9),
        ]

    check(draw, np.int64([2**40 + 1, -(2**50)]))


def test_long_integers_cover_any_range():
    def draw(seed, low, high):
        return [
            random.stateless_uniform([33], seed, low, high, tf.int64),
            random.stateless_uniform([3], seed, None, None, tf.uint32),
        ]

    ranges = [(-7, 1000), (5, 2**63 - 1), (-(2**63), 2**62), (-(2**63), 2**63 - 1)]
    first, *others = [(SEED, *np.int64(bounds)) for bounds in ranges]
    check(draw, *first, also=others)


def test_each_float_type_takes_its_own_bits():
    def draw(seed):
        halves = random.stateless_uniform([9], seed, dtype=tf.float16)
        doubles = random.stateless_normal([9], seed, dtype=tf.float64)
        return tf.cast(halves, tf.float32), tf.cast(doubles, tf.float32)

    check(draw, SEED)


def test_the_counter_carries_into_its_high_half():
    def draw(key, counter):
        return tf.raw_ops.StatelessRandomUniformV2(shape=[16], key=key, counter=counter, alg=1)

    check(draw, np.uint64([2**63 + 5]), np.uint64([2**64 - 2, 9]), rtol=0, atol=0)


def test_classes_and_shuffles():
    def draw(seed, logits):
        shuffled = random.experimental.stateless_shuffle(logits, seed)
        return random.stateless_categorical(logits, 5, seed), shuffled

    logits = sample(6, 9)
    logits[:, 0] = -np.inf
    check(draw, SEED, logits, shapes=[[2], [None, 9]])


@pytest.mark.parametrize(
    ("draw", "mean", "deviation", "bound"),
    [
        (random.stateless_uniform, 0.5, 12**-0.5, 1),
        (random.stateless_normal, 0, 1, 6),
        (random.stateless_truncated_normal, 0, 0.8796, 2),
    ],
)
def test_distribution_and_seeds(draw, mean, deviation, bound):
    module = converted(traced(lambda seed: draw([20_000], seed), SEED))
    model = LiteRT(export_tflite(module).to_bytes())
    first, other, again = (model({"x0": seed})["y0"].copy() for seed in (SEED, SEED + 1, SEED))
    assert abs(first.mean() - mean) < 0.03 * deviation
    assert first.std() == pytest.approx(deviation, rel=0.02)
    assert abs(first).max() < bound
    np.testing.assert_array_equal(first, again)
    assert abs(np.corrcoef(first, other)[0, 1]) < 0.03


def test_a_keras_seed_generator_advances_with_each_call(tmp_path):
    class Noise(keras.Layer):
        def __init__(self):
            super().__init__()
            self.seeds = keras.random.SeedGenerator(5)

        def call(self, x):
            return x + keras.random.normal(keras.ops.shape(x), seed=self.seeds)

    keras.Sequential([keras.Input((4,)), Noise()]).export(tmp_path / "model", verbose=False)
    original = tf.saved_model.load(str(tmp_path / "model"))
    tensorkiln.convert(tmp_path / "model").save(tmp_path / "model.tflite")
    model, x = LiteRT((tmp_path / "model.tflite").read_bytes()), sample(3, 4)
    (name,) = original.signatures["serving_default"].structured_input_signature[1]
    for _ in range(3):
        (got,) = model({name: x}, "serving_default").values()
        np.testing.assert_allclose(got, original.serve(x), atol=1e-5)


def test_other_algorithms_are_refused():
    def draw(seed):
        return random.stateless_uniform([3], seed, alg="threefry")

    assert "Philox" in refusal(draw, SEED)
