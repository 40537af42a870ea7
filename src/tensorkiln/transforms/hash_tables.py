"""Static hash tables. LiteRT's map strings to int64 or int64 to strings, and nothing else.

Any other table finds each key's position among its own, and gathers the values from there.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import I32, I64, STRING, Array, Module, Op, Value, const
from tensorkiln.rewrite import apply_rules, register_pass

FIRST_TABLE_ID = 1 << 20  # LiteRT numbers variables from 0, in the same space.
MAX_SPREAD = 4  # Keys that span at most this many times their count are looked up by offset.


@register_pass("tfl-legalize-hashtables-tf")
def legalize_hash_tables(module: Module) -> None:
    """Replace each table that is filled once from constants by a builtin table or by gathers."""
    handles: dict[str, list[Value]] = defaultdict(list)
    for op in module.walk():
        if isinstance(op, tf.HashTableV2):
            handles[op.shared_name].append(op.result)
    if not handles:
        return
    apply_rules(module)  # Keys and values may be computed from constants.
    for table_id, group in enumerate(handles.values(), FIRST_TABLE_ID):
        uses = [user for handle in group for user in handle.users]
        fills = [op for op in uses if isinstance(op, tf.LookupTableImportV2)]
        reads = [op for op in uses if isinstance(op, tf.LookupTableFindV2 | tf.LookupTableSizeV2)]
        is_static = len(fills) == 1 and all(x.constant is not None for x in fills[0].inputs[1:])
        if is_static and len(uses) == len(reads) + 1:
            _Table(table_id, fills[0]).replace(fills[0], reads)
    apply_rules(module)


class _Table:
    def __init__(self, table_id: int, fill: tf.LookupTableImportV2) -> None:
        self._id = table_id
        if fill.keys.array.size != fill.values.array.size:
            raise fill.error("it has not as many values as keys")
        keys, first = np.unique(fill.keys.array.ravel(), return_index=True)
        self._keys: Array = keys
        self._values: Array = fill.values.array.ravel()[first]
        self._elements = fill.keys.element, fill.values.element
        self._is_builtin = self._elements in ((STRING, I64), (I64, STRING))

    def replace(self, fill: Op, reads: list[tf.LookupTableFindV2 | tf.LookupTableSizeV2]) -> None:
        for op in reads:
            is_find = isinstance(op, tf.LookupTableFindV2)
            op.replace_with(
                [self._find(*op.inputs[1:]) if is_find else const(len(self._keys), I64)]
            )
        if self._is_builtin or self._elements[0] is STRING:
            positions = np.arange(len(self._keys), dtype=np.int64)
            values = self._values if self._is_builtin else positions
            fill.replace_with(tfl.HashtableImport(self._handle(), const(self._keys), const(values)))
        else:
            fill.erase()

    def _handle(self) -> Value:
        key, value = self._elements
        return tfl.Hashtable(self._id, key, value if self._is_builtin else I64).result

    def _find(self, keys: Value, default: Value) -> Value:
        if self._is_builtin:
            return tfl.HashtableFind(self._handle(), keys, default).result
        if keys.element is STRING:
            missing = const(len(self._keys), I64)
            positions = Expr(tfl.HashtableFind(self._handle(), keys, missing).result)
        else:
            positions = _positions(Expr(keys), self._keys)
        choices = b.concat([const(self._values), b.reshape(Expr(default), [1])], 0)
        return b.op(tf.GatherV2, choices, positions, 0).value


def _positions(x: Expr, keys: Array) -> Expr:
    """Returns each integer's index among the sorted `keys`, or `len(keys)` if it is absent."""
    count = len(keys)
    if count == 0:
        return b.zeros_like(x)
    low, high = int(keys[0]), int(keys[-1])
    if high - low < MAX_SPREAD * count:
        by_offset = np.full(high - low + 1, count, np.int32)
        by_offset[keys - low] = np.arange(count)
        nearest = b.clip(x, low, high)
        return b.where(nearest == x, b.gather(b.tensor(by_offset), nearest - low), count)
    # Binary search, one bit of the position at a time, for the last key that is at most x.
    position, table = b.cast(b.zeros_like(x), I32), b.tensor(keys)
    for bit in reversed(range((count - 1).bit_length())):
        probe = b.minimum(position + (1 << bit), count - 1)
        position = b.where(b.gather(table, probe) <= x, probe, position)
    return b.where(b.gather(table, position) == x, position, count)
