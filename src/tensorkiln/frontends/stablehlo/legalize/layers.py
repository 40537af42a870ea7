"""Matmuls, batch normalization and Fourier transforms."""

from __future__ import annotations

from string import ascii_letters

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.stablehlo.legalize.broadcasts import with_unit_axes
from tensorkiln.ir import OPS, Op, Value
from tensorkiln.rewrite import require, rule


@rule
def lower_dot(op: hlo.DotGeneral) -> Value:
    """dot_general(x, y)  ->  einsum(x, y)"""
    require(op.lhs.rank + op.rhs.rank <= len(ascii_letters), "it has too many axes")
    (batch, rows, depth), (rhs_batch, columns, rhs_depth) = op.roles
    left = ascii_letters[: op.lhs.rank]
    paired = dict(zip(rhs_batch + rhs_depth, batch + depth))
    right = "".join(ascii_letters[paired.get(i, len(left) + i)] for i in range(op.rhs.rank))
    result = "".join([*(left[i] for i in batch + rows), *(right[i] for i in columns)])
    operands = [b.cast(x, op.result.element) for x in op.inputs]
    return b.op(tf.Einsum, operands, equation=f"{left},{right}->{result}").value


@rule
def absorb_transpose(op: tf.Transpose) -> Op | None:
    """transpose(einsum(x, y))  ->  einsum(x, y), which may then get that order for free"""
    match op.input:
        case Value(tf.Einsum(_, equation) as product, used_once=True) if "." not in equation:
            operands, _, result = equation.partition("->")
            return product.replace(
                equation=f"{operands}->{''.join(result[i] for i in op.perm.ints)}"
            )
    return None


@rule
def lower_batch_norm(op: hlo.BatchNorm) -> list[Value]:
    """batch_norm(x)  ->  (x − mean) · scale / √(variance + ε) + offset"""
    x = Expr(op.input)

    def spread(vector: b.Operand) -> Expr:
        return with_unit_axes(b.tensor(vector), range(1, x.rank - op.feature_index))

    if isinstance(op, hlo.BatchNormInference):
        mean, variance = Expr(op.mean), Expr(op.variance)
    else:
        axes = hlo.others(x.rank, [op.feature_index])
        mean = b.reduce_mean(x, axes)
        variance = b.reduce_mean(b.op(tf.SquaredDifference, x, spread(mean)), axes)
    factor = b.rsqrt(variance + float(op.epsilon)) * op.scale
    normalized = (x - spread(mean)) * spread(factor) + spread(op.offset)
    return [normalized.value, mean.value, variance.value][: len(op.results)]


@rule
def lower_fft(op: hlo.Fft) -> Value:
    """fft(x)  ->  the tf op of that kind and number of axes"""
    count = len(op.fft_length)
    require(1 <= count <= 3, "it transforms more than three axes")
    kind = OPS[f"tf.{op.fft_type}{count}D" if count > 1 else f"tf.{op.fft_type}"]
    is_complex = op.fft_type in (hlo.FftType.FFT, hlo.FftType.IFFT)
    return b.op(kind, op.input, *([] if is_complex else [b.vector(op.fft_length)])).value
