"""Makes empty outputs readable from Python.

LiteRT's `get_tensor` raises for a tensor that has memory but no bytes. Constants have memory, as do
results that a kernel sizes while it runs. The result of a cast lies in the arena, and has none.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import distinct_signatures
from tensorkiln.ir import C128, STRING, U64, Dim, Module, Scalar, Value, entries, has_entries

_SizedByValues = tfl.Fill | tfl.Range | tfl.SplitV | tfl.Where


def copy_empty_outputs(module: Module) -> None:
    for signature in distinct_signatures(module):
        end = signature.function.body.block.terminator
        end.set_operands(
            tfl.Cast.to(y, y.element).result if _is_at_risk(y) else y for y in end.inputs
        )


def _is_at_risk(output: Value) -> bool:
    if not isinstance(output.element, Scalar) or output.element in (U64, C128, STRING):
        return False
    if (size := output.tensor.size) is not None:
        return size == 0
    if isinstance(output.op, tfl.Slice | tfl.StridedSlice):
        bounds = (n for x in output.op.inputs[1:] if has_entries(x) for n in entries(x))
        return any(isinstance(n, Dim) and not n.is_size for n in bounds)
    return isinstance(output.op, _SizedByValues)
