"""Bands, diagonals, shifts and small products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import Array, Op, Value, described_shape


class MatrixBandPart(Op, name="tf.MatrixBandPart"):
    """A negative bound keeps its whole triangle."""

    input: Value
    num_lower: Value
    num_upper: Value

    def compute(self, input: Array, num_lower: Array, num_upper: Array) -> Any:
        input = input if num_lower < 0 else np.triu(input, -num_lower.item())
        return input if num_upper < 0 else np.tril(input, num_upper.item())


class Diag(Op, name="tf.Diag"):
    diagonal: Value

    def result_shape(self) -> list[int | None]:
        return [*self.diagonal.shape] * 2

    def compute(self, diagonal: Array) -> Any:
        return np.diag(diagonal.ravel()).reshape(diagonal.shape * 2)


class DiagPart(Op, name="tf.DiagPart"):
    input: Value

    def result_shape(self) -> list[int | None]:
        return [*self.input.shape[: self.input.rank // 2]]

    def compute(self, input: Array) -> Any:
        half = input.shape[: input.ndim // 2]
        return input.reshape(np.prod(half), -1).diagonal().reshape(half)


class MatrixDiagPart(Op, name="tf.MatrixDiagPart"):
    """Diagonal `k`, or those from `k[1]` down to `k[0]`, padded to the length of the longest."""

    input: Value
    k: Value | None = None
    padding_value: Value | None = None
    align: str = "LEFT_LEFT"  # Of the diagonals above the main one, then of those below.

    def result_shape(self) -> list[int | None]:
        (*batch, rows, columns), k = self.input.shape, self.k.ints if self.k else (0,)
        count = [k[-1] - k[0] + 1] * (k[-1] != k[0])
        if rows is None or columns is None:
            return [*batch, *count, None]
        return [*batch, *count, min(rows + min(k[-1], 0), columns - max(k[0], 0))]

    def compute(self, input: Array, k: Array | None, padding_value: Array | None) -> Any:
        low, high = (0, 0) if k is None else k.ravel()[[0, -1]].tolist()
        diagonals = {n: input.diagonal(n, -2, -1) for n in range(high, low - 1, -1)}
        if padding_value is None or low == high:
            return diagonals[low]
        longest = max(diagonal.shape[-1] for diagonal in diagonals.values())
        result = np.full((*input.shape[:-2], len(diagonals), longest), padding_value)
        for n, diagonal in diagonals.items():
            start = longest - diagonal.shape[-1] if self.align.split("_")[n < 0] == "RIGHT" else 0
            result[..., high - n, start : start + diagonal.shape[-1]] = diagonal
        return result


class MatrixDiagPartV2(MatrixDiagPart, name="tf.MatrixDiagPartV2"):
    pass


class MatrixDiagPartV3(MatrixDiagPart, name="tf.MatrixDiagPartV3"):
    align: str = "RIGHT_LEFT"


class ConjugateTranspose(Op, name="tf.ConjugateTranspose"):
    x: Value
    perm: Value

    def result_shape(self) -> list[int | None]:
        return [self.x.shape[axis] for axis in self.perm.ints]

    def compute(self, x: Array, perm: Array) -> Any:
        return x.transpose(perm.tolist()).conj()


class Cross(Op, name="tf.Cross"):
    a: Value
    b: Value

    def compute(self, a: Array, b: Array) -> Any:
        return np.cross(a, b)


class Roll(Op, name="tf.Roll"):
    input: Value
    shift: Value
    axis: Value

    def compute(self, input: Array, shift: Array, axis: Array) -> Any:
        return np.roll(input, shift.ravel().tolist(), axis.ravel().tolist())


class LinSpace(Op, name="tf.LinSpace"):
    start: Value
    stop: Value
    num: Value

    def result_shape(self) -> list[int | None]:
        return [*described_shape(self.num)]

    def compute(self, start: Array, stop: Array, num: Array) -> Any:
        return np.linspace(start, stop, num.item())
