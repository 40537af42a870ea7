"""Inverses, determinants and factors of the matrices in the last two axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import Array, MaybeDim, Op, Tensor, Value


class MatrixInverse(Op, name="tf.MatrixInverse"):
    input: Value
    adjoint: bool = False

    def compute(self, input: Array) -> Any:
        return np.linalg.inv(input.mT.conj() if self.adjoint else input)


class MatrixSolve(Op, name="tf.MatrixSolve"):
    matrix: Value
    rhs: Value
    adjoint: bool = False

    def result_shape(self) -> list[MaybeDim]:
        return [*broadcast(self.matrix.shape[:-2], self.rhs.shape[:-2]), *self.rhs.shape[-2:]]

    def compute(self, matrix: Array, rhs: Array) -> Any:
        return np.linalg.solve(matrix.mT.conj() if self.adjoint else matrix, rhs)


class MatrixTriangularSolve(MatrixSolve, name="tf.MatrixTriangularSolve"):
    lower: bool = True

    def compute(self, matrix: Array, rhs: Array) -> Any:
        return super().compute(np.tril(matrix) if self.lower else np.triu(matrix), rhs)


class MatrixDeterminant(Op, name="tf.MatrixDeterminant"):
    input: Value

    def result_shape(self) -> list[MaybeDim]:
        return [*self.input.shape[:-2]]

    def compute(self, input: Array) -> Any:
        return np.linalg.det(input)


class LogMatrixDeterminant(Op, name="tf.LogMatrixDeterminant"):
    """Gives its sign, and the logarithm of its magnitude."""

    input: Value

    def infer(self) -> list[Tensor]:
        shape = self.input.tensor.shape
        return [self.input.tensor.with_shape(shape and shape[:-2])] * 2

    def compute(self, input: Array) -> Any:
        return np.linalg.slogdet(input)


class Cholesky(Op, name="tf.Cholesky"):
    """Reads the lower triangle. A matrix that is not positive definite gives NaN there."""

    input: Value

    def compute(self, input: Array) -> Any:
        is_definite = np.linalg.eigvalsh(input)[..., :1, None] > 0
        factor = np.linalg.cholesky(np.where(is_definite, input, np.eye(input.shape[-1])))
        return np.tril(np.where(is_definite, factor, np.nan))
