"""Complex arithmetic as arithmetic on real and imaginary parts, which is all that builtins do.

Each rule ends in a tf.Complex, which the next op's Real and Imag see through.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import F32, F64, Op, ShapeReader, Tensor, Value
from tensorkiln.rewrite import require, rule

Relabelling = common.Reshape | common.Squeeze | common.ExpandDims  # These copy any type's bytes.
Linear = (
    Relabelling
    | (common.Transpose | common.Reverse | common.Tile | common.BroadcastTo | common.Padded)
    | (common.Slice | common.StridedSlice | tf.GatherV2 | common.GatherNd | common.Splitting)
    | (common.Pack | common.Unpack | tf.ConcatV2 | common.Select | common.SelectV2)
    | (common.Sum | common.Mean | common.Cumsum | common.AddN | common.ZerosLike | common.Fill)
    | (tf.AddV2 | tf.Sub | tf.Neg | tf.Identity)
)


def is_complex(op: Op) -> bool:
    return any(map(_holds_complex, (*op.inputs, *op.results)))


def _holds_complex(value: Value) -> bool:
    return isinstance(value.type, Tensor) and value.type.element.is_complex


def _parts(z: Value) -> tuple[Expr, Expr]:
    require(_holds_complex(z), "")
    if not isinstance(z.op, tf.Complex):
        return b.op(tf.Real, z), b.op(tf.Imag, z)
    real, imaginary = Expr(z.op.x), Expr(z.op.y)
    if real.value.type == imaginary.value.type:
        return real, imaginary
    return _stretched(real, imaginary), _stretched(imaginary, real)


def _stretched(x: Expr, other: Expr) -> Expr:
    """Broadcasts `x` against `other`. `equalize_dynamic_parts` has matched dynamic sizes."""
    if broadcast(x.shape, other.shape) == x.shape:
        return x
    return x + b.zeros_like(other)


def equalize_dynamic_parts(op: tf.Complex) -> None:
    """Broadcasts both parts, as a dynamic dimension may be 1. The optimizer undoes it if not."""
    real, imaginary = Expr(op.x), Expr(op.y)
    is_real = isinstance(op.y.op, tf.ZerosLike) and op.y.op.input is op.x
    if not (op.x.tensor.is_static or op.y.tensor.is_static or is_real):
        stretched = real + b.zeros_like(imaginary), imaginary + b.zeros_like(real)
        op.set_operands(part.value for part in stretched)


def _is_zero(x: Expr) -> bool:
    constant = x.value.constant
    return isinstance(x.value.op, tf.ZerosLike) or (constant is not None and not constant.any())


def _complex(real: Expr, imaginary: Expr | None = None) -> Value:
    return b.op(tf.Complex, real, b.zeros_like(real) if imaginary is None else imaginary).value


def _product(multiply: Callable[[Expr, Expr], Expr], x: Value, y: Value) -> tuple[Expr, Expr]:
    """Computes (p + iq)(r + is) = (pr − qs) + i(ps + qr), less the terms that are zero."""
    (p, q), (r, s) = _parts(x), _parts(y)
    if _is_zero(q):
        return multiply(p, r), multiply(p, s)
    if _is_zero(s):
        return multiply(p, r), multiply(q, r)
    return multiply(p, r) - multiply(q, s), multiply(p, s) + multiply(q, r)


@rule
def take_part(op: tf.Real | tf.Imag) -> Value | None:
    """real(complex(x, y))  ->  x"""
    z = op.inputs[0]
    return _parts(z)[isinstance(op, tf.Imag)].value if isinstance(z.op, tf.Complex) else None


@rule
def take_magnitude(op: tf.ComplexAbs) -> Value | None:
    """|complex(x, y)|  ->  m · sqrt(1 + (n / m)²), where m is the greater of |x| and |y|"""
    if not isinstance(op.inputs[0].op, tf.Complex):
        return None
    x, y = map(abs, _parts(op.inputs[0]))
    greater, lesser = b.maximum(x, y), b.minimum(x, y)
    ratio = b.where(greater == lesser, 1, lesser / greater)  # Both may be 0, or ∞.
    return (greater * b.sqrt(1 + b.square(ratio))).value


@rule
def read_shape_of_part(op: ShapeReader) -> Op | None:
    """shape(complex(x, y))  ->  shape(x)"""
    if not isinstance(op.inputs[0].op, tf.Complex):
        return None
    return op.build([_parts(op.inputs[0])[0].value], op.attributes, [x.type for x in op.results])


@rule
def split_linear(op: Linear) -> list[Value] | None:
    """f(x + iy)  ->  f(x) + i·f(y)"""
    parts = {z: _parts(z) for z in op.inputs if _holds_complex(z)}
    if not parts or not op.name.startswith("tf."):
        return None
    if isinstance(op, Relabelling) and not isinstance(op.input.op, tf.Complex):
        return None

    def on(part: int) -> list[Expr]:
        operands = [parts[x][part].value if x in parts else x for x in op.inputs]
        return [Expr(x) for x in op.build(operands, op.attributes).results]

    if all(_is_zero(imaginary) for _, imaginary in parts.values()):
        return list(map(_complex, on(0)))
    return list(map(_complex, on(0), on(1)))


@rule
def split_product(op: tf.Mul | tf.Square) -> Value:
    """(p + iq)(r + is)  ->  (pr − qs) + i(ps + qr)"""
    return _complex(*_product(Expr.__mul__, op.inputs[0], op.inputs[-1]))


@rule
def split_matmul(op: tf.MatMul | tf.BatchMatMulV2) -> Value:
    """(P + iQ)(R + iS)  ->  (PR − QS) + i(PS + QR), after conjugating what is adjoint"""
    require(is_complex(op), "")
    adjoint = (op.adj_x, op.adj_y) if isinstance(op, tf.BatchMatMulV2) else (False, False)
    x, y = (_conjugate(z) if flag else z for z, flag in zip(op.inputs, adjoint))
    return _complex(
        *_product(lambda p, r: Expr(op.build([p.value, r.value], op.attributes).result), x, y)
    )


def _conjugate(z: Value) -> Value:
    real, imaginary = _parts(z)
    return _complex(real, -imaginary)


@rule
def split_conjugate(op: tf.Conj) -> Value:
    """conj(x + iy)  ->  x − iy"""
    return _conjugate(op.x)


@rule
def split_angle(op: tf.Angle) -> Value:
    """angle(x + iy)  ->  atan2(y, x)"""
    real, imaginary = _parts(op.x)
    return b.atan2(imaginary, real).value


@rule
def split_quotient(op: tf.RealDiv) -> Value:
    """x / y  ->  x · conj(u) / (m · |u|²), where u = y / m is of order 1"""
    (p, q), (r, s) = _parts(op.x), _parts(op.y)
    if _is_zero(s):
        return _complex(p / r, q / r)
    scale = b.maximum(abs(r), abs(s))
    r, s = r / scale, s / scale
    divisor = scale * (b.square(r) + b.square(s))
    return _complex((p * r + q * s) / divisor, (q * r - p * s) / divisor)


@rule
def split_exponential(op: tf.Exp) -> Value:
    """exp(x + iy)  ->  exp(x) · (cos y + i sin y)"""
    x, y = _parts(op.x)
    magnitude = b.exp(x)
    return _complex(magnitude * b.cos(y), magnitude * b.sin(y))


@rule
def split_logarithm(op: tf.Log) -> Value:
    """log(z)  ->  log |z| + i · angle(z)"""
    x, y = _parts(op.x)
    return _complex(b.log(b.op(tf.ComplexAbs, op.x)), b.atan2(y, x))


@rule
def split_equality(op: tf.Equal | tf.NotEqual) -> Value:
    """p + iq == r + is  ->  p == r and q == s"""
    (p, q), (r, s) = _parts(op.x), _parts(op.y)
    return ((p == r) & (q == s) if isinstance(op, tf.Equal) else (p != r) | (q != s)).value


@rule
def split_cast(op: tf.Cast) -> Value | None:
    """complex(x)  ->  x + 0i;  float(x + iy)  ->  x"""
    wanted = op.result.element
    part = F64 if wanted.is_complex and wanted.dtype.itemsize == 16 else F32
    if not _holds_complex(op.x):
        return _complex(b.cast(op.x, part)) if wanted.is_complex else None
    x, y = _parts(op.x)
    if wanted.is_complex:
        return _complex(b.cast(x, part), b.cast(y, part))
    return b.cast(x, wanted).value


def interleave_parts(op: tf.Complex) -> Value:
    """complex(x, y)  ->  bitcast(stack([x, y], -1)), where a complex tensor must really exist"""
    return b.op(tf.Bitcast, b.stack(_parts(op.result), -1), type=op.result.element).value
