"""QR, singular value and eigenvalue decompositions of the matrices in the last two axes.

A singular vector or eigenvector is defined only up to its sign, and TensorFlow's choice differs
between its devices. Ours is that of `orientation`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.ir import Array, Op, Tensor, Value


def orientation(vectors: Array) -> Any:
    """Returns the sign of Σᵢ vᵢ / √(i + 2) for each column, which no common vector makes zero."""
    weights = (np.arange(vectors.shape[-2])[:, None] + 2) ** -0.5
    return np.where((vectors * weights).real.sum(-2, keepdims=True) < 0, -1, 1)


def _completed(columns: Array) -> Any:
    """Extends orthonormal columns to a square matrix."""
    rest = np.linalg.qr(columns, "complete").Q[..., columns.shape[-1] :]
    return np.concatenate([columns, rest], -1)


class Decomposition(Op):
    input: Value

    def result_shapes(self, rows: int | None, columns: int | None, k: int | None) -> list[Any]:
        """Returns each result's sizes after the batch's, or None if it is not computed."""
        raise NotImplementedError

    def infer(self) -> list[Tensor]:
        shape = self.input.tensor.shape
        *batch, rows, columns = shape or (None, None)
        k = None if rows is None or columns is None else min(rows, columns)
        shapes: list[ir.Shape | None] = [
            None if sizes is None or shape is None else (*batch, *sizes)
            for sizes in self.result_shapes(rows, columns, k)
        ]
        return [Tensor(shape, self.input.element) for shape in shapes]


class Qr(Decomposition, name="tf.Qr"):
    full_matrices: bool = False

    def result_shapes(self, rows: int | None, columns: int | None, k: int | None) -> list[Any]:
        inner = rows if self.full_matrices else k
        return [(rows, inner), (inner, columns)]

    def compute(self, input: Array) -> Any:
        return np.linalg.qr(input, "complete" if self.full_matrices else "reduced")


class Svd(Decomposition, name="tf.Svd"):
    """Returns s, u and v, where `input = u · diag(s) · vᵀ` and s descends."""

    compute_uv: bool = True
    full_matrices: bool = False

    def result_shapes(self, rows: int | None, columns: int | None, k: int | None) -> list[Any]:
        bases = [(n, n if self.full_matrices else k) for n in (rows, columns)]
        return [(k,), *(bases if self.compute_uv else [None, None])]

    def compute(self, input: Array) -> Any:
        u, s, adjoint = np.linalg.svd(input, full_matrices=False)
        if not self.compute_uv:
            return s, np.zeros(0), np.zeros(0)
        v = adjoint.mT.conj()
        bases = [basis * orientation(v) for basis in (u, v)]
        return s, *(map(_completed, bases) if self.full_matrices else bases)


class SelfAdjointEigV2(Decomposition, name="tf.SelfAdjointEigV2"):
    """Reads the lower triangle, and returns ascending eigenvalues and their vectors."""

    compute_v: bool = True

    def result_shapes(self, rows: int | None, columns: int | None, k: int | None) -> list[Any]:
        n = rows or columns
        return [(n,), (n, n) if self.compute_v else None]

    def compute(self, input: Array) -> Any:
        values, vectors = np.linalg.eigh(input)
        return values, vectors * orientation(vectors) if self.compute_v else np.zeros(0)


class MatrixSolveLs(Op, name="tf.MatrixSolveLs"):
    """Returns the shortest x that minimizes |matrix · x − rhs|², plus λ|x|² if it is `fast`."""

    matrix: Value
    rhs: Value
    l2_regularizer: Value
    fast: bool = True

    def result_shape(self) -> ir.Shape:
        return (*self.matrix.shape[:-2], self.matrix.shape[-1], self.rhs.shape[-1])

    def compute(self, matrix: Array, rhs: Array, l2_regularizer: Array) -> Any:
        if not self.fast:
            cutoff = max(matrix.shape[-2:]) * np.finfo(matrix.dtype).eps
            return np.linalg.pinv(matrix, cutoff) @ rhs
        u, s, adjoint = np.linalg.svd(matrix, full_matrices=False)
        gains = s / (s * s + l2_regularizer)
        return adjoint.mT.conj() @ (gains[..., None] * (u.mT.conj() @ rhs))
