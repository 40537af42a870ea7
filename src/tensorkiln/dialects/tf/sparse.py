"""Sparse tensors, held as positions and values, and ragged ones, held as rows' bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common.indexing import check_range, check_sorted
from tensorkiln.ir import BOOL, I64, Array, Element, Op, Tensor, Value, described_shape


class SparseReshape(Op, name="tf.SparseReshape"):
    indices: Value
    shape: Value
    new_shape: Value

    def infer(self) -> list[Tensor]:
        count, rank = ((x.tensor.shape or [None])[0] for x in (self.indices, self.new_shape))
        return [Tensor([count, rank], I64), Tensor([rank], I64)]

    def compute(self, indices: Array, shape: Array, new_shape: Array) -> Any:
        sizes = np.broadcast_to(False, int(shape.prod())).reshape(new_shape.tolist()).shape
        flat = np.ravel_multi_index(tuple(indices.T), shape.tolist())
        return np.stack(np.unravel_index(flat, sizes), 1), np.array(sizes)


class SparseFillEmptyRows(Op, name="tf.SparseFillEmptyRows"):
    """Gives positions and values by row, which rows were empty, and where each value went."""

    indices: Value
    values: Value
    dense_shape: Value
    default_value: Value

    def infer(self) -> list[Tensor]:
        count, rank = self.indices.tensor.shape or (None, None)
        filled = Tensor([None, rank], I64), Tensor([None], self.values.element)
        return [*filled, Tensor([None], BOOL), Tensor([count], I64)]

    def compute(self, indices: Array, values: Array, shape: Array, default: Array) -> Any:
        check_range(indices[:, 0], shape[0])
        is_empty = ~np.isin(np.arange(shape[0]), indices[:, 0])
        added = np.pad(np.argwhere(is_empty), [(0, 0), (0, len(shape) - 1)])
        positions = np.concatenate([indices, added])
        order = np.argsort(positions[:, 0], stable=True)
        filled = np.append(values, np.full(len(added), default))
        return positions[order], filled[order], is_empty, np.argsort(order)[: len(values)]


class SparseTensorDenseMatMul(Op, name="tf.SparseTensorDenseMatMul"):
    a_indices: Value
    a_values: Value
    a_shape: Value
    b: Value
    adjoint_a: bool = False
    adjoint_b: bool = False

    def result_shape(self) -> list[int | None]:
        return [described_shape(self.a_shape)[self.adjoint_a], self.b.shape[not self.adjoint_b]]

    def result_element(self) -> Element:
        return self.b.element

    def compute(self, a_indices: Array, a_values: Array, a_shape: Array, b: Array) -> Any:
        check_range(a_indices, a_shape)
        a = np.zeros(a_shape.tolist(), b.dtype)
        np.add.at(a, tuple(a_indices.T), a_values)
        return (a.T.conj() if self.adjoint_a else a) @ (b.T.conj() if self.adjoint_b else b)


class RaggedRange(Op, name="tf.RaggedRange"):
    """Gives the rows' bounds, and their numbers."""

    starts: Value
    limits: Value
    deltas: Value
    Tsplits: Element = I64

    def infer(self) -> list[Tensor]:
        return [Tensor([None], self.Tsplits), Tensor([None], self.starts.element)]

    def compute(self, starts: Array, limits: Array, deltas: Array) -> Any:
        rows = [np.arange(*bounds) for bounds in np.broadcast(starts, limits, deltas)]
        return np.cumsum([0, *map(len, rows)]), np.concatenate([starts.ravel()[:0], *rows])


class RaggedTensorToTensor(Op, name="tf.RaggedTensorToTensor"):
    """Rows are cut or padded to `shape`, in which −1 stands for the size that they need."""

    shape: Value
    values: Value
    default_value: Value
    partitions: list[Value]
    row_partition_types: tuple[str, ...]

    def result_shape(self) -> list[int | None]:
        if self.shape.rank:
            return [*described_shape(self.shape)]
        ragged = sum(kind != "FIRST_DIM_SIZE" for kind in self.row_partition_types)
        return [None] * (ragged + 1) + [*self.values.shape[1:]]

    def result_element(self) -> Element:
        return self.values.element

    def compute(self, shape: Array, values: Array, default: Array, partitions: list[Array]) -> Any:
        check_sorted(partitions[-1])
        match self.row_partition_types:
            case ("ROW_SPLITS",):
                splits = partitions[0]
            case ("FIRST_DIM_SIZE", "VALUE_ROWIDS"):
                splits = np.searchsorted(partitions[1], np.arange(partitions[0].item() + 1))
            case _:
                raise NotImplementedError
        check_range(splits, len(values) + 1)
        needed = len(splits) - 1, np.diff(splits).max(initial=0), *values.shape[1:]
        dense = np.full(np.where(shape < 0, needed, shape).tolist(), default)
        for row, start, stop in zip(dense, splits, splits[1:]):
            row[: stop - start] = values[start:stop][: len(row)]
        return dense
