"""An SSA graph with regions, in MLIR's data model. It knows no dialect and no file format."""

# mypy: implicit-reexport
# ruff: noqa: F401

from tensorkiln.ir.attributes import (
    UNIT,
    OpaqueAttribute,
    Placed,
    ShapeAttribute,
    Symbol,
    TypedFloat,
    TypedInt,
    TypedTuple,
    attribute_key,
)
from tensorkiln.ir.block import MAX_NESTING, Block, Region
from tensorkiln.ir.builtin import MAX_CLAIMED, Const, Module, const, unsplat
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.entries import ShapeReader, described_dims, described_shape, entries, has_entries
from tensorkiln.ir.op import MALFORMED, OPS, Machine, Op, UnknownOp, create_op, refined_type
from tensorkiln.ir.types import (
    BF16,
    BOOL,
    C64,
    C128,
    F8E4M3FN,
    F8E5M2,
    F16,
    F32,
    F64,
    I2,
    I4,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    NONE,
    QINT8,
    QINT16,
    QINT32,
    QUINT8,
    QUINT16,
    RESOURCE,
    SCALARS,
    STRING,
    U4,
    U8,
    U16,
    U32,
    U64,
    VARIANT,
    Array,
    Dims,
    Element,
    FunctionType,
    Handle,
    MaybeDim,
    MaybeDims,
    OpaqueType,
    Quantized,
    Scalar,
    Shape,
    Tensor,
    Type,
    element_of,
    format_shape,
    join_shapes,
    merge_shapes,
    shape_of,
    shape_size,
    shapes_agree,
)
from tensorkiln.ir.value import Declined, NotKnown, Value
from tensorkiln.ir.verifier import blame, verify, verify_fields, verify_types
