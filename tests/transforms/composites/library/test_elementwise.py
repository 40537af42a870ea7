"""Elementwise composites against TensorFlow, from the least floats to the greatest."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, refusal, sample

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 1e30, 601), np.linspace(0.01, 100, 4001)])
WIDE = np.concatenate([-MAGNITUDES, [0], MAGNITUDES]).astype("f4")
WITH_INFINITIES = np.concatenate([WIDE, [-np.inf, np.inf]]).astype("f4")
UNIT = np.concatenate([WIDE[abs(WIDE) < 1], 1 - np.geomspace(1e-7, 1, 300), [-1, 1]]).astype("f4")
TINY = 1e-36  # Near the least normal float, runtimes flush to zero at different points.


def raw(name):
    op = getattr(tf.raw_ops, name)
    parameters = op.__wrapped__.__code__.co_varnames
    return lambda *operands: op(**dict(zip(parameters, operands)))


def saturating(function):
    """Without XNNPACK, LiteRT's arithmetic turns ±∞ into the greatest float."""
    return lambda *operands: tf.clip_by_value(function(*operands), -1e38, 1e38)


def in_double(name):
    return saturating(lambda x: tf.cast(raw(name)(tf.cast(x, tf.float64)), tf.float32))


@pytest.mark.parametrize(
    ("name", "x"),
    [
        *((name, WITH_INFINITIES) for name in ("Atan", "Asinh", "Reciprocal", "Rint")),
        *((name, WIDE) for name in ("Erf", "Softsign", "BesselI0e", "BesselI1e", "OnesLike")),
        *((name, UNIT) for name in ("Asin", "Acos", "Atanh")),
        ("Erfinv", UNIT[abs(UNIT) > 1e-8]),
        ("Selu", WITH_INFINITIES[abs(WITH_INFINITIES) > 1e-8]),
        ("Tan", WIDE[abs(WIDE) < 1e5]),
        ("Log1p", WITH_INFINITIES[WITH_INFINITIES >= -1]),
        ("Acosh", np.concatenate([WITH_INFINITIES[WITH_INFINITIES >= 1], 2 - abs(UNIT)])),
        ("Ndtri", abs(UNIT)),
        ("Lgamma", WITH_INFINITIES[WITH_INFINITIES >= 0]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_keeps_its_relative_accuracy(name, x):
    check(saturating(raw(name)), x, like=in_double(name), rtol=2e-6, atol=TINY)


@pytest.mark.parametrize("name", ["Expm1", "Softplus", "Sinh", "Cosh", "BesselI0", "BesselI1"])
def test_is_as_accurate_as_the_exponential(name):
    """XNNPACK's exp is itself off by up to 3.9e-6 toward the ends of its range."""
    x = WIDE[abs(WIDE) < 100] if name.startswith("Bessel") else WITH_INFINITIES
    check(saturating(raw(name)), x, like=in_double(name), rtol=5e-6, atol=TINY)


@pytest.mark.parametrize(("name", "slope"), [("Erfinv", np.pi**0.5 / 2), ("Selu", 1.7580993)])
def test_is_linear_where_tensorflow_rounds_to_zero(name, slope):
    x = WIDE[(WIDE < 0) & (WIDE > -1e-8)]
    check(raw(name), x, like=lambda x: x * slope, rtol=2e-6, atol=0)


def test_erfc_keeps_its_tail():
    """Rounding x² alone costs 81 · 2⁻²⁴ at x = 9."""
    check(tf.math.erfc, WITH_INFINITIES, rtol=6e-6, atol=TINY)


def test_gamma_functions_between_their_poles():
    """They cross zero there, so the error is absolute."""
    check(saturating(tf.math.lgamma), WIDE, rtol=1e-5, atol=1e-5)
    check(tf.math.digamma, WIDE[abs(WIDE) > 1e-20], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "outside"),
    [
        ("Log1p", [-1.5, -1e9]),
        *((name, [-2, 1.01, 1e9]) for name in ("Asin", "Acos", "Atanh", "Erfinv", "Ndtri")),
        ("Acosh", [-1e9, -1, 0.5]),
    ],
)
def test_is_not_a_number_outside_its_domain(name, outside):
    check(lambda x: tf.math.is_nan(raw(name)(x)), np.array(outside, "f4"))


def test_predicates():
    x = np.array([0, -1, 3e38, np.inf, -np.inf, np.nan], "f4")
    check(lambda x: [tf.math.is_nan(x), tf.math.is_inf(x), tf.math.is_finite(x)], x)


@pytest.mark.parametrize("name", ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"])
def test_guards_against_zero(name):
    x = np.array([0, 1e-3, 2, 7], "f4")
    check(saturating(raw(name)), x[:, None], x, shapes=[[None, 1], [4]])


@pytest.mark.parametrize("name", ["TruncateDiv", "TruncateMod", "Mod"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_truncates(name, dtype):
    x = np.array([-7.5, -6, -1, 0, 1, 6, 7.5, 1000]).astype(dtype)
    check(raw(name), x[:, None], np.array([-3, -1, 2, 3], dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_bitwise(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 20, dtype)
    x[:3] = limits.min, limits.max, 0
    shifts = np.array([0, 1, 5, limits.bits - 1, 100], dtype)

    def function(x, y, shifts):
        both = tf.bitwise.bitwise_and(x, y), tf.bitwise.bitwise_or(x, y)
        return (
            *both,
            tf.bitwise.invert(x),
            tf.bitwise.left_shift(x, shifts),
            tf.raw_ops.PopulationCount(x=x),
        )

    check(function, x[:, None], x, shifts)


def test_bitwise_on_64_bits():
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 5)
    check(lambda x, y: (x & y, x | y), x[:, None], x)
    assert "at most 32 bits" in refusal(lambda x: tf.raw_ops.PopulationCount(x=x), x)


def test_clip_and_approximate_equal():
    check(raw("ClipByValue"), sample(3, 4), np.float32(-0.5), np.float32(0.7))
    check(
        lambda x, y: tf.raw_ops.ApproximateEqual(x=x, y=y, tolerance=1.0),
        sample(9),
        sample(9)[::-1],
    )


def test_half_precision():
    check(tf.math.erf, sample(20, dtype="float16"), rtol=2e-3, atol=0)
