"""What an op costs, in elements touched. It decides whether a stream is worth its thread."""

from __future__ import annotations

import math

from tensorkiln.dialects import tfrt
from tensorkiln.dialects.func import Func
from tensorkiln.ir import STRING, Op, Tensor, Value
from tensorkiln.runtime.passes.calls import CallGraph

_FREE = {
    *(f"tf.{name}" for name in ("Shape", "StridedSlice", "Reshape", "ExpandDims")),
    *(f"tfl.{name}" for name in ("shape", "strided_slice", "reshape", "expand_dims")),
    tfrt.CopyIfSmall.name,
}
_GATHERS = ("tf.GatherV2", "tf.SparseSegment", "tfl.gather", "tfl.embedding_lookup")
_LOOKUPS = ("tf.LookupTableFindV2", "tfl.hashtable_find")
LOOKUP_COST, STRING_KEY_FACTOR = 8, 16


class Costs:
    """A cost model. A dynamic dimension counts as 1, an unranked tensor as the largest argument."""

    def __init__(self, function: Func, graph: CallGraph) -> None:
        self._graph, self._unranked = graph, 1
        self._unranked = max(map(self._size, function.arguments), default=1)

    def __call__(self, op: Op) -> int:
        """Returns the op's cost. One that it carries, such as a measured one, comes first."""
        if isinstance(op, tfrt.Execute):
            return op.cost
        if tfrt.COST in op.attributes:
            return int(op.attributes[tfrt.COST])
        if isinstance(op, tfrt.NativeCall):
            return sum(self(inner) for x in self._graph.callees(op) for inner in x.body.block)
        if op.name in _FREE or op.is_terminator:
            return 1
        if op.name.startswith(_GATHERS):
            return self._size(op.results[0])
        if op.name in _LOOKUPS:
            factor = STRING_KEY_FACTOR if op.inputs[1].element is STRING else 1
            return LOOKUP_COST * factor * self._size(op.result)
        return 1 + sum(map(self._size, op.inputs))

    def _size(self, value: Value) -> int:
        if not isinstance(value.type, Tensor):
            return 0
        shape = value.type.shape
        return self._unranked if shape is None else math.prod(1 if n is None else n for n in shape)
