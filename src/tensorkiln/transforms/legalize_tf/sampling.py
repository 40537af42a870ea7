"""Random numbers."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.legalize_tf.elements import as_int32, require_element

_DISTINCT_DRAWS = 2**23  # The kernel fills the fraction of a float32.


@rule
def legalize_random_floats(op: tf.RandomUniform | tf.RandomStandardNormal) -> Op:
    """tf.RandomUniform  ->  tfl.random_uniform, and so for the normal distribution"""
    require(op.result.element is F32, "LiteRT draws only float32")
    builtin = tfl.RandomUniform if isinstance(op, tf.RandomUniform) else tfl.RandomStandardNormal
    return builtin(as_int32(op.shape), op.seed, op.seed2)


@rule
def legalize_random_integers(op: tf.RandomUniformInt) -> Value:
    """uniform_int(low, high)  ->  low + int(uniform() · (high − low))"""
    low, high = op.minval.constant, op.maxval.constant
    if low is not None and high is not None:
        fits = int(high) - int(low) <= _DISTINCT_DRAWS
        require(fits, f"LiteRT draws from at most {_DISTINCT_DRAWS} numbers")
    span = b.Expr(op.maxval) - op.minval
    uniform = b.Expr(tfl.RandomUniform(as_int32(op.shape), op.seed, op.seed2).result)
    return (b.cast(uniform * b.cast(span, F32), span.element) + op.minval).value


@rule
def legalize_multinomial(op: tf.Multinomial) -> Op:
    """tf.Multinomial  ->  tfl.multinomial"""
    require_element(tfl.Multinomial, op.logits.element)
    seeds = {"seed": op.seed, "seed2": op.seed2}
    return tfl.Multinomial.build(op.operands, seeds, [op.result.type])
