"""Where a kernel lacks an element type, computes in a wider one that gives the same result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.ir import (
    BOOL,
    C64,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Declined,
    Element,
    Op,
    Scalar,
    Value,
    const,
)
from tensorkiln.rewrite import rule, rule_for
from tensorkiln.transforms.legalize_tf.kernels import (
    BUILTINS,
    data_element,
    data_operands,
    index_fields,
    index_operands,
)

# Types that hold every value of the key. Sums and products wrap alike in both, once cast back.
_WIDER: dict[Element, tuple[Scalar, ...]] = {
    BOOL: (I8, I32),
    I8: (I32,),
    U8: (I32,),
    I16: (I32,),
    U16: (I32,),
    U32: (I64,),
}
# Types with the same bytes as the key, for ops that only move them.
_AS_BYTES: dict[Element, Scalar] = {F64: I64, U64: I64, C64: I64}
MOVES = (
    *(common.Reverse, common.Padded, common.Pack, common.Unpack, tf.ConcatV2, common.Splitting),
    *(tf.GatherV2, common.GatherNd, common.ReverseSequence, common.OneHot, common.ZerosLike),
    *(common.SpaceToDepth, common.DepthToSpace, common.SparseToDense),
    *(common.MatrixDiag, common.MatrixSetDiag),
)
_TAKES_LONG_INDICES = tf.GatherV2, tf.GatherNd, tf.OneHot


def require_element(builtin: type[tfl.TflOp], element: Element) -> None:
    if not builtin.kernel.accepts(element):
        advice = "; compute in float32 instead" if element is F64 else ""
        name = "strings" if element.dtype == object else element.dtype.name
        raise Declined(f"LiteRT has no kernel for it on {name}{advice}")


def as_int32(sizes: Value) -> Value:
    """Casts to int32. A constant saturates, as slices use the greatest int64 for "to the end"."""
    if sizes.constant is not None and sizes.element is not I32:
        return const(np.clip(sizes.array.astype(np.int64), *I32.limits), I32)
    return b.cast(sizes, I32).value


@rule_for(kind for kind in BUILTINS if index_fields(kind))
def fit_index_operands(op: Op) -> Op | None:
    """f(x, sizes)  ->  f(x, int32(sizes))"""
    if type(op) not in BUILTINS:
        return None
    fitting = (I32, I64) if isinstance(op, _TAKES_LONG_INDICES) else (I32,)
    changes = {
        name: as_int32(operand)
        for name, operand in index_operands(op).items()
        if operand.element not in (fitting if name == "indices" else (I32,))
    }
    return op.replace(**changes) if changes else None


def _lacking_element(op: Op) -> Element | None:
    builtin = BUILTINS.get(type(op))
    if builtin is None or builtin.kernel.accepts(element := data_element(op)):
        return None
    return element


def _computed_in(op: Op, element: Element, convert: Callable[..., b.Expr]) -> list[Value]:
    changes: dict[str, Any] = {}
    for name, operands in data_operands(op).items():
        converted = [convert(operand, element).value for operand in operands]
        changes[name] = converted if isinstance(getattr(op, name), list) else converted[0]
    results = list(map(b.Expr, op.replace(**changes).results))
    if isinstance(op, tf.UnsortedSegmentMax | tf.UnsortedSegmentMin):
        limits = np.iinfo(op.result.dtype)  # One of these fills an empty segment.
        results = [b.clip(results[0], limits.min, limits.max)]
    return [convert(new, old.element).value for old, new in zip(op.results, results)]


@rule_for(BUILTINS)
def widen_elements(op: Op) -> list[Value] | None:
    """f(x)  ->  narrow(f(widen(x)))"""
    if (element := _lacking_element(op)) is not None:
        for wide in _WIDER.get(element, ()):
            if wide is I64 or BUILTINS[type(op)].kernel.accepts(wide):  # Other rules see to int64.
                return _computed_in(op, wide, b.cast)
    return None


@rule_for(MOVES)
def move_as_bytes(op: Op) -> list[Value] | None:
    """move(x)  ->  bitcast(move(bitcast(x)))"""
    element = _lacking_element(op)
    if element is None or element not in _AS_BYTES:
        return None
    return _computed_in(op, _AS_BYTES[element], lambda x, type: b.op(tf.Bitcast, x, type=type))


@rule
def resize_as_floats(op: tf.ResizeBilinear) -> Op | None:
    """resize(x)  ->  resize(float32(x)), as TensorFlow's kernel does"""
    return None if op.input.element is F32 else op.replace(input=b.cast(op.input, F32).value)


@rule
def widen_arg_result(op: tf.ArgMax | tf.ArgMin) -> Value | None:
    """arg_max(x, int16)  ->  int16(arg_max(x, int32))"""
    element = op.result.element
    if element in (I32, I64):
        return None
    return b.cast(op.replace(output_type=I32).result, element).value


@rule
def widen_top_indices(op: tf.TopKV2) -> list[Value] | None:
    """top_k(x, int64)  ->  int64(top_k(x, int32))"""
    if (element := op.results[1].element) is I32:
        return None
    values, indices = op.replace(index_type=I32).results
    return [values, b.cast(indices, element).value]
