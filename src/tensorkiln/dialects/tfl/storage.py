"""Tensors that no operator computes, and that are not dense constants either."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.tfl.base import TflOp, quantized_element
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.ir import Array, Machine, Op, Type, Value

# Where it is set, an op's keys into the machine's state. Else they are values of the graph.
STATE_NAMES = "_state_names"


class Stored(Op):
    foldable = False

    def infer(self) -> Type:
        return self.result.type


class Variable(Stored, name="tfl.pseudo_variable"):
    """Starts at zero. The recurrent op that takes it updates it in place, from call to call."""

    pure = False  # Two of one type are still two.

    @property
    def state_keys(self) -> Sequence[Any]:
        return self.attributes.get(STATE_NAMES) or self.results

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        zero = element.zero_points if (element := quantized_element(self.result)) else 0
        initial = np.full(self.result.static_shape, zero, self.result.dtype)
        return [machine.state.get(self.state_keys[0], initial)]


class Scratch(Stored, name="tfl.pseudo_scratch"):
    """Memory with no defined content, which a custom op works in."""

    pure = False


class ExternalConst(Stored, name="tfl.external_const"):
    """Its bytes are in another file, which the runtime is given."""

    external_buffer: int


class SparseConst(Stored, name="tfl.pseudo_sparse_const"):
    """`s_param` is the schema's SparsityParameters: a dense or CSR level for each axis or block."""

    compressed_data: Array
    s_param: dict[str, Any]

    def compute(self) -> Any:
        shape, levels = self.result.static_shape, self.s_param["dim_metadata"]
        positions: list[Array] = []  # Of every stored element, on each level so far.
        for level in levels:
            parents = len(positions[0]) if positions else 1
            if "array_indices" in level:
                counts = np.diff(level["array_segments"].astype(int))
                indices = level["array_indices"]
            else:
                if parents * level["dense_size"] > math.prod(shape):
                    raise ValueError("its levels are larger than its shape")
                counts = np.full(parents, level["dense_size"])
                indices = np.tile(np.arange(level["dense_size"]), parents)
            if counts.sum() != len(indices):
                raise ValueError("its segments do not match its indices")
            positions = [*(np.repeat(each, counts) for each in positions), indices.astype(int)]
        order = list(self.s_param["traversal_order"])
        where = [positions[order.index(axis)] for axis in range(len(shape))]
        for block, axis in enumerate(self.s_param.get("block_map", ()), len(shape)):
            inner = order.index(block)
            where[axis] = where[axis] * levels[inner]["dense_size"] + positions[inner]
        dense = np.zeros(shape, self.compressed_data.dtype)
        dense[tuple(where)] = self.compressed_data
        return dense


class Densify(TflOp, name="tfl.densify"):
    input: Value
    kernel = Kernel(["2.2"])
    foldable = False

    def compute(self, input: Array) -> Any:
        return input
