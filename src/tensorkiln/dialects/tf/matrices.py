"""Bands, diagonals, shifts and small vector products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects import common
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


class MatrixDiag(common.MatrixDiag, name="tf.MatrixDiag"): ...


class MatrixSetDiag(common.MatrixSetDiag, name="tf.MatrixSetDiag"): ...


def band_places(rows: int, columns: int, k: Array, align: str) -> Array:
    """Returns each matrix entry's flat index among the packed diagonals `k`, or -1.

    The highest diagonal comes first. `align` says which end a short one is packed toward: those
    above the main diagonal, then those below it.
    """
    low, high = int(k.min()), int(k.max())
    longest = min(rows + min(high, 0), columns - max(low, 0))
    row, column = np.indices((rows, columns))
    diagonal = column - row
    length = np.minimum(rows + np.minimum(diagonal, 0), columns - np.maximum(diagonal, 0))
    above, below = (side == "RIGHT" for side in align.split("_"))
    shift = np.where(diagonal >= 0, above, below) * (longest - length)
    places = (high - diagonal) * longest + np.minimum(row, column) + shift
    return np.where((low <= diagonal) & (diagonal <= high), places, -1)


def _spread(diagonals: Array, k: Array, places: Array, elsewhere: Array) -> Any:
    """Returns matrices with the packed `diagonals` at their `places`."""
    packed = 1 if k.min() == k.max() else 2  # The number of axes that hold one matrix's diagonals.
    flat = diagonals.reshape(*diagonals.shape[:-packed], math.prod(diagonals.shape[-packed:]))
    return np.where(places < 0, elsewhere, flat[..., places])


class MatrixDiagV2(Op, name="tf.MatrixDiagV2"):
    """`k` is one diagonal or a range of them. A size of -1 is the least that fits."""

    diagonal: Value
    k: Value
    num_rows: Value
    num_cols: Value
    padding_value: Value
    align: str = "LEFT_LEFT"

    @staticmethod
    def matrix_shape(length: int, k: Array, rows: int, columns: int) -> tuple[int, int]:
        least_rows, least_columns = length - min(int(k.max()), 0), length + max(int(k.min()), 0)
        if rows < 0 and columns < 0:
            return (max(least_rows, least_columns),) * 2
        return least_rows if rows < 0 else rows, least_columns if columns < 0 else columns

    def result_shape(self) -> list[int | None]:
        k, sizes = self.k.array, (self.num_rows.item, self.num_cols.item)
        *batch, length = self.diagonal.shape
        matrix = (None, None) if length is None else self.matrix_shape(length, k, *sizes)
        return [*(batch if k.min() == k.max() else batch[:-1]), *matrix]

    def compute(self, diagonal: Array, k: Array, rows: Array, columns: Array, pad: Array) -> Any:
        shape = self.matrix_shape(diagonal.shape[-1], k, rows.item(), columns.item())
        return _spread(diagonal, k, band_places(*shape, k, self.align), pad)


class MatrixDiagV3(MatrixDiagV2, name="tf.MatrixDiagV3"):
    align: str = "RIGHT_LEFT"


class MatrixSetDiagV2(Op, name="tf.MatrixSetDiagV2"):
    input: Value
    diagonal: Value
    k: Value
    align: str = "LEFT_LEFT"

    def compute(self, input: Array, diagonal: Array, k: Array) -> Any:
        rows, columns = input.shape[-2:]
        return _spread(diagonal, k, band_places(rows, columns, k, self.align), input)


class MatrixSetDiagV3(MatrixSetDiagV2, name="tf.MatrixSetDiagV3"):
    align: str = "RIGHT_LEFT"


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


class MatrixDiagPartV2(MatrixDiagPart, name="tf.MatrixDiagPartV2"): ...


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
