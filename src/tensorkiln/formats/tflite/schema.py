"""The tables of a .tflite file.

The graph's own tables are written out. Builtins and their options grow with every release, so they
are read off the code that LiteRT generates from its schema.
"""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as generated

from tensorkiln.formats.flatbuffer import (
    ARRAY,
    SCALAR,
    STRING,
    TABLE,
    TABLES,
    TUPLE,
    UNION,
    Field,
    Names,
    Table,
)

IDENTIFIER = b"TFL3"
VERSION = 3


@cache
def enum(name: str) -> Names:
    members = vars(getattr(generated, name)).items()
    return Names({number: key for key, number in members if not key.startswith("_")})


BUILTINS, TENSOR_TYPES = enum("BuiltinOperator"), enum("TensorType")
OPTIONS, OPTIONS_2 = enum("BuiltinOptions"), enum("BuiltinOptions2")
LAST_SHORT_BUILTIN = 127  # Codes from here on do not fit `deprecated_builtin_code`.

# The generated code does not say which fields of the options are enums, or name subgraphs.
OPTION_ENUMS = {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "combiner": "CombinerType",
    "type": "LSHProjectionType",
    **dict.fromkeys(("in_data_type", "out_data_type", "key_dtype", "value_dtype"), "TensorType"),
    **dict.fromkeys(("quantized_bias_type", "output_type", "out_type"), "TensorType"),
    "idx_out_type": "TensorType",
}


# A builtin's table of options is named after it, but for these.
_SHARED_OPTIONS = {
    "ReducerOptions": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "RandomOptions": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "L2NormOptions": "L2_NORMALIZATION",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
}


@cache
def options_of(builtin: str) -> str | None:
    """Returns the name of a builtin's table of options, if it has one."""
    own = builtin.replace("_", "") + "OPTIONS"
    for name in (*OPTIONS.values(), *OPTIONS_2.values()):
        if name.upper() == own or builtin in _SHARED_OPTIONS.get(name, "").split():
            return name
    return None


def names_subgraphs(option: str) -> bool:
    return "subgraph" in option or option == "called_computations"


_BOOL, _BYTE = Field(SCALAR, "?", False), Field(SCALAR, "b", 0)
_INT, _UINT, _ULONG = Field(SCALAR, "i", 0), Field(SCALAR, "I", 0), Field(SCALAR, "Q", 0)
_TEXT, _INTS = Field(STRING), Field(TUPLE, "i")
_BYTES, _FLOATS = Field(ARRAY, "B"), Field(ARRAY, "f")
_DEBUG_INDEX = Field(SCALAR, "i", -1)


def _list(name: str, /, **fields: Field | None) -> Field:
    return Field(TABLES, Table(name, **fields), ())


_QUANTIZATION = Table(
    "QuantizationParameters",
    min=_FLOATS,
    max=_FLOATS,
    scale=_FLOATS,
    zero_point=Field(ARRAY, "q"),
    details=Field(UNION, enum("QuantizationDetails")),
    quantized_dimension=_INT,
)
_INDICES = Field(UNION, enum("SparseIndexVector"))
_SPARSITY = Table(
    "SparsityParameters",
    traversal_order=_INTS,
    block_map=_INTS,
    dim_metadata=_list(
        "DimensionMetadata",
        format=_BYTE,
        dense_size=_INT,
        array_segments=_INDICES,
        array_indices=_INDICES,
    ),
)
_TENSORS = _list(
    "Tensor",
    shape=_INTS,
    type=_BYTE,
    buffer=_UINT,
    name=_TEXT,
    quantization=Field(TABLE, _QUANTIZATION),
    is_variable=_BOOL,
    sparsity=Field(TABLE, _SPARSITY),
    shape_signature=_INTS,
    has_rank=_BOOL,
    variant_tensors=_list("VariantSubType", shape=_INTS, type=_BYTE, has_rank=_BOOL),
    external_buffer=_UINT,
)
OPERATOR = Table(
    "Operator",
    opcode_index=_UINT,
    inputs=Field(TUPLE, "i", ()),
    outputs=Field(TUPLE, "i", ()),
    builtin_options=Field(UNION, OPTIONS),
    custom_options=_BYTES,
    custom_options_format=_BYTE,
    mutating_variable_inputs=Field(TUPLE, "?"),
    intermediates=_INTS,
    large_custom_options_offset=_ULONG,
    large_custom_options_size=_ULONG,
    builtin_options_2=Field(UNION, OPTIONS_2),
    debug_metadata_index=_DEBUG_INDEX,
)
_TENSOR_MAPS = _list("TensorMap", name=_TEXT, tensor_index=_UINT)

MODEL = Table(
    "Model",
    version=_UINT,
    operator_codes=_list(
        "OperatorCode",
        deprecated_builtin_code=_BYTE,
        custom_code=_TEXT,
        version=Field(SCALAR, "i", 1),
        builtin_code=_INT,
    ),
    subgraphs=_list(
        "SubGraph",
        tensors=_TENSORS,
        inputs=Field(TUPLE, "i", ()),
        outputs=Field(TUPLE, "i", ()),
        operators=Field(TABLES, OPERATOR, ()),
        name=_TEXT,
        debug_metadata_index=_DEBUG_INDEX,
    ),
    description=_TEXT,
    buffers=_list("Buffer", data=_BYTES, offset=_ULONG, size=_ULONG),
    metadata_buffer=_INTS,
    metadata=_list("Metadata", name=_TEXT, buffer=_UINT),
    signature_defs=_list(
        "SignatureDef",
        inputs=_TENSOR_MAPS,
        outputs=_TENSOR_MAPS,
        signature_key=_TEXT,
        deprecated_tag=None,
        subgraph_index=_UINT,
    ),
    external_buffer_groups=_list("ExternalBufferGroup", name=_TEXT),
    external_buffers=_list(
        "ExternalBuffer", id=_UINT, group=_UINT, offset=_ULONG, length=_ULONG, packing=_TEXT
    ),
)


class _Probe:
    """Stands in for the builder or the buffer, and notes what generated code asks of it."""

    def __init__(self) -> None:
        self.calls: dict[str, tuple[Any, ...]] = {}

    def __getattr__(self, method: str) -> Any:
        def note(*arguments: Any) -> int:
            self.calls[method] = arguments
            return 1

        return note


@cache
def member(name: str) -> Table:
    """Returns the table of a union's member, such as Conv2DOptions."""
    reader = getattr(generated, name)
    start = _Probe()
    getattr(generated, f"{name}Start")(start)
    slots: list[tuple[str, Field | None]] = [
        (f"retired_{slot}", None) for slot in range(start.calls["StartObject"][0])
    ]
    for accessor in vars(reader):
        if add := getattr(generated, f"{name}Add{accessor}", None):
            add(builder := _Probe(), 0)
            ((method, (slot, _, default)),) = builder.calls.items()
            key = re.sub("(?<=.)(?=[A-Z])", "_", accessor).lower()
            stored = method.removeprefix("Prepend").removesuffix("Slot").lower()
            if stored == "uoffsettrelative":
                slots[slot] = key, _vector_field(reader, accessor)
            else:
                default = bool(default) if stored == "bool" else default
                slots[slot] = key, Field(SCALAR, _struct_code(stored), default)
    return Table(name, **dict(slots))


def _vector_field(reader: Any, accessor: str) -> Field:
    if (as_numpy := getattr(reader, f"{accessor}AsNumpy", None)) is None:
        return _TEXT
    table = reader()
    table._tab = _Probe()
    as_numpy(table)
    code = _struct_code(table._tab.calls["GetVectorAsNumpy"][0].name)
    return Field(ARRAY if accessor == "Values" or code == "B" else TUPLE, code)


def _struct_code(dtype: str) -> str:
    return {"int64": "q", "uint64": "Q"}.get(dtype) or np.dtype(dtype).char
