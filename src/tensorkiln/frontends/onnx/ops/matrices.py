"""Matmuls, and other ops on the last two axes."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.tf.einsum import einsum_labels
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Maybe,
    plus,
    scalar,
    translates,
)
from tensorkiln.frontends.onnx.ops.sources import diagonal_offsets
from tensorkiln.ir import (
    I32,
    I64,
)


@translates("MatMul")
def matmul(x: Expr, y: Expr) -> Expr:
    if y.rank == 1:
        return b.squeeze(matmul(x, b.expand_dims(y, 1)), -1)
    return b.squeeze(b.expand_dims(x, 0) @ y, -2) if x.rank == 1 else x @ y


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor


@translates("Gemm")
def gemm(
    x: Expr,
    y: Expr,
    bias: Maybe = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    if len(x.value.dims_or_unknown(2)) == 2:
        product = b.op(tf.MatMul, x, y, transpose_a=bool(transA), transpose_b=bool(transB))
    else:
        product = fused_matmul(x, y, transA=transA, transB=transB)
    return plus(_scaled(product, alpha), None if bias is None or not beta else _scaled(bias, beta))


@translates(MICROSOFT + "FusedMatMul")
def fused_matmul(
    x: Expr,
    y: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(z: Expr, batch: int, matrix: int) -> Expr:
        z = b.move_axis(z, 0, -2) if batch else z
        return b.move_axis(z, -1, -2) if matrix and z.rank > 1 else z

    return _scaled(
        matmul(arranged(x, transBatchA, transA), arranged(y, transBatchB, transB)), alpha
    )


@translates("GroupedMatMul")
def grouped_matmul(
    x: Expr, weights: Expr, groups: Expr, bias: Maybe = None, *, transB: int = 0
) -> Expr:
    """Computes every group and picks the chosen ones, so that no weights are copied."""
    products = b.op(tf.BatchMatMulV2, x[None], weights, adj_y=bool(transB))
    every = plus(b.transpose(products, [1, 0, 2]), bias)
    return b.gather(every, b.cast(groups, I32), 1, batch_dims=1)


@translates("Einsum")
def einsum(*operands: Expr, equation: str) -> Expr:
    """Contracts two operands at a time. An implicit result has the lone labels, sorted."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        lone = sorted(x for x in set(left) if x.isalpha() and left.count(x) == 1)
        result = "..." * ("..." in left) + "".join(lone)
    terms, tensors = left.split(","), list(operands)
    einsum_labels(f"{left}->{result}", [x.rank for x in tensors])  # It checks the equation.
    while len(tensors) > 2:
        pair, later = ",".join(terms[:2]), "".join(terms[2:]) + result
        kept = "..." * ("..." in pair) + "".join(
            x for x in dict.fromkeys(pair) if x.isalpha() and x in later
        )
        tensors[:2], terms[:2] = [b.op(tf.Einsum, tensors[:2], equation=f"{pair}->{kept}")], [kept]
    return b.op(tf.Einsum, tensors, equation=f"{','.join(terms)}->{result}")


@translates("Det")
def det(x: Expr) -> Expr:
    return b.op(tf.MatrixDeterminant, x)


@translates("Trilu", MICROSOFT + "Trilu")
def trilu(x: Expr, k: Maybe = None, *, upper: int = 1) -> Expr:
    offsets, edge = b.cast(diagonal_offsets(x), I64), 0 if k is None else scalar(k)
    return b.where(offsets >= edge if upper else offsets <= edge, x, 0)
