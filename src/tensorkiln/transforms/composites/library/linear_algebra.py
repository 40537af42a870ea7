"""Solves, inverses and determinants by elimination, a column at a time."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.loops import for_loop
from tensorkiln.ir import I32, Element, Op
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite

_UNROLLED_ROWS = 64  # Larger matrices, and those of a dynamic size, take a loop.


def batch_of(matrices: Expr) -> Expr:
    """Reshapes real matrices to [batch, rows, columns]."""
    require(matrices.element.is_float, "only its real form can be made of builtin ops")
    require(0 not in matrices.shape[-2:], "its matrices are empty")
    *batch, rows, columns = matrices.sizes
    return b.reshape(matrices, [b.product(batch), rows, columns])


def eye(rows: Size, columns: Size, element: Element) -> Expr:
    return b.cast(b.arange(rows)[:, None] == b.arange(columns), element)


def on_or_below_diagonal(rows: Size, columns: Size) -> Expr:
    return b.arange(rows)[:, None] >= b.arange(columns)


def _order(matrices: Expr) -> Size:
    return matrices.shape[-2] or matrices.size(-1)


def _eliminated(rows: Expr, n: Size, division: type[Op]) -> list[Expr]:
    """Runs Gauss-Jordan elimination with partial pivoting on [batch, n, n + m].

    Returns the reduced rows, and the pivots, negated where rows were swapped.
    """
    places = b.arange(n)

    def clear_column(k: Expr, rows: Expr, pivots: Expr) -> list[Expr]:
        candidates = b.where(places >= k, abs(b.gather(rows, k, 2)), -1)
        best = b.op(tf.ArgMax, candidates, 1, output_type=I32)[:, None]
        rows = b.gather(rows, b.where(places == k, best, b.where(places == best, k, places)), 1, 1)
        row, column = b.gather(rows, k[None], 1), b.gather(rows, k[None], 2)
        pivot = b.gather(row, k, 2)
        scaled = b.op(division, row, pivot[..., None])
        return [
            b.where(places[:, None] == k, scaled, rows - column * scaled),
            b.where(places == k, b.where(best == k, pivot, -pivot), pivots),
        ]

    pivots = b.fill([rows.size(0), n], 1, rows.element)
    return for_loop(n, clear_column, [rows, pivots], _UNROLLED_ROWS)


@composite("MatrixSolve")
def solve(matrix: Expr, rhs: Expr, *, adjoint: bool) -> Expr:
    n = _order(matrix)
    matrix = b.move_axis(matrix, -1, -2) if adjoint else matrix
    zeros = b.zeros_like(matrix[..., :1] + rhs[..., :1])  # To broadcast both over the batch.
    rows, _ = _eliminated(batch_of(b.concat([matrix + zeros, rhs + zeros], -1)), n, tf.RealDiv)
    return b.reshape(rows[..., n:], [*zeros.sizes[:-1], rhs.size(-1)])


@composite("MatrixTriangularSolve")
def solve_triangular(matrix: Expr, rhs: Expr, *, lower: bool, adjoint: bool) -> Expr:
    n = _order(matrix)
    is_read = on_or_below_diagonal(n, n)
    triangle = b.where(is_read if lower else b.transpose(is_read, [1, 0]), matrix, 0)
    return solve(triangle, rhs, adjoint=adjoint)


@composite("MatrixInverse")
def inverse(matrix: Expr, *, adjoint: bool) -> Expr:
    n = _order(matrix)
    return solve(matrix, eye(n, n, matrix.element), adjoint=adjoint)


def _pivots(matrix: Expr) -> Expr:
    """Returns numbers whose product is the determinant."""
    _, pivots = _eliminated(batch_of(matrix), _order(matrix), tf.DivNoNan)
    return b.reshape(pivots, matrix.sizes[:-1])


@composite("MatrixDeterminant")
def determinant(matrix: Expr) -> Expr:
    return b.reduce_prod(_pivots(matrix), -1)


@composite("LogMatrixDeterminant")
def log_determinant(matrix: Expr) -> list[Expr]:
    pivots = _pivots(matrix)
    return [b.reduce_prod(b.sign(pivots), -1), b.reduce_sum(b.log(abs(pivots)), -1)]


@composite("Cholesky")
def cholesky(matrix: Expr) -> Expr:
    """Scales each column by its pivot's root, and subtracts its outer product from the rest."""
    n = _order(matrix)
    places, is_lower = b.arange(n), on_or_below_diagonal(n, n)

    def factor_column(k: Expr, rest: Expr) -> list[Expr]:
        column = b.where(places >= k, b.gather(rest, k, 2), 0)
        column = column / b.sqrt(b.gather(column, k[None], 1))
        return [b.where(places == k, column[..., None], rest - column[..., None] * column[:, None])]

    (factor,) = for_loop(n, factor_column, [batch_of(matrix)], _UNROLLED_ROWS)
    is_definite = b.reduce_all(b.op(tf.IsFinite, factor), [1, 2], keep_dims=True)
    return b.reshape(b.where(is_lower, b.where(is_definite, factor, np.nan), 0), matrix.sizes)
