"""Elimination on small matrices, unrolled: a dozen ops for each row."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.ir import I32
from tensorkiln.passes.composites.library.registry import composite
from tensorkiln.rewrite import require

_MAX_ROWS = 64


def _order(matrices: Expr) -> int:
    n = matrices.value.dim(-1)
    require(matrices.element.is_float, "only its real form can be made of builtin ops")
    require(0 < n <= _MAX_ROWS, f"it is unrolled, for matrices of 1 to {_MAX_ROWS} rows")
    return n


def _eliminated(rows: Expr, n: int, division: str) -> tuple[Expr, Expr]:
    """Gauss and Jordan's, with pivoting, on [batch, n, n + m].

    Gives the last m columns, and the pivots, negated where rows changed places.
    """
    places, pivots = b.tensor(np.arange(n), I32), []
    for k in range(n):
        best = b.op("ArgMax", abs(rows[:, k:, 0]), 1, output_type=I32)[:, None] + k
        rows = b.gather(rows, b.where(places == k, best, b.where(places == best, k, places)), 1, 1)
        pivot = rows[:, k, :1]
        pivots.append(b.where(best == k, pivot, -pivot))
        scaled = b.op(division, rows[:, k, 1:], pivot)[:, None]
        rows = b.where(places[:, None] == k, scaled, rows[..., 1:] - rows[..., :1] * scaled)
    return rows, b.concat(pivots, 1)


@composite("MatrixSolve")
def solve(matrix: Expr, rhs: Expr, *, adjoint: bool) -> Expr:
    n, width = _order(matrix), rhs.size(-1)
    matrix = b.move_axis(matrix, -1, -2) if adjoint else matrix
    zeros = b.zeros_like(matrix[..., :1] + rhs[..., :1])  # To broadcast both over the batch.
    rows = b.reshape(b.concat([matrix + zeros, rhs + zeros], -1), [-1, n, n + width])
    return b.reshape(_eliminated(rows, n, "RealDiv")[0], [*zeros.sizes[:-1], width])


@composite("MatrixTriangularSolve")
def solve_triangular(matrix: Expr, rhs: Expr, *, lower: bool, adjoint: bool) -> Expr:
    triangle = b.op("MatrixBandPart", matrix, *((-1, 0) if lower else (0, -1)))
    return solve(triangle, rhs, adjoint=adjoint)


@composite("MatrixInverse")
def inverse(matrix: Expr, *, adjoint: bool) -> Expr:
    return solve(matrix, b.tensor(np.eye(_order(matrix)), matrix.element), adjoint=adjoint)


def _pivots(matrix: Expr) -> Expr:
    """Their product is the determinant. A spare column keeps the last step from being empty."""
    n = _order(matrix)
    rows = b.pad(b.reshape(matrix, [-1, n, n]), [(0, 0), (0, 0), (0, 1)])
    return b.reshape(_eliminated(rows, n, "DivNoNan")[1], matrix.sizes[:-1])


@composite("MatrixDeterminant")
def determinant(matrix: Expr) -> Expr:
    return b.reduce_prod(_pivots(matrix), -1)


@composite("LogMatrixDeterminant")
def log_determinant(matrix: Expr) -> list[Expr]:
    pivots = _pivots(matrix)
    return [b.reduce_prod(b.sign(pivots), -1), b.reduce_sum(b.log(abs(pivots)), -1)]


@composite("Cholesky")
def cholesky(matrix: Expr) -> Expr:
    """Each column's outer product is taken from what remains."""
    n = _order(matrix)
    rest, columns = b.reshape(matrix, [-1, n, n]), []
    for k in range(n):
        column = rest[..., :1] / b.sqrt(rest[:, :1, :1])
        columns.append(b.pad(column, [(0, 0), (k, 0), (0, 0)]))
        rest = rest[:, 1:, 1:] - column[:, 1:] * column[:, None, 1:, 0]
    factor = b.concat(columns, 2)
    is_definite = b.reduce_all(b.op("IsFinite", factor), [1, 2], keep_dims=True)
    return b.reshape(b.where(is_definite, factor, np.tril(np.full((n, n), np.nan))), matrix.sizes)
