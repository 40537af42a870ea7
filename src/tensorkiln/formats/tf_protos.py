"""TensorFlow's protobuf messages, as far as we use them.

They live in a private descriptor pool, so they cannot clash with TensorFlow's own.
"""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message as Message
from tensorkiln.formats.descriptors import declare
from tensorkiln.formats.tf_tensors import DATA_TYPES, REFERENCE

INIT_SIGNATURE = "__saved_model_init_op"  # Its output names the node that a loader runs.

_MESSAGES = {
    # Tensors.
    "TensorShapeProto": "dim=2:[Dim] unknown_rank=3:bool",
    "Dim": "size=1:int64",
    "TensorProto": """dtype=1:DataType tensor_shape=2:TensorShapeProto tensor_content=4:bytes
        float_val=5:[float] double_val=6:[double] int_val=7:[int32] string_val=8:[bytes]
        scomplex_val=9:[float] int64_val=10:[int64] bool_val=11:[bool] dcomplex_val=12:[double]
        half_val=13:[int32] uint32_val=16:[uint32] uint64_val=17:[uint64] float8_val=18:bytes""",
    # Graphs.
    "AttrValue": """list=1:ListValue|value s=2:bytes|value i=3:int64|value f=4:float|value
        b=5:bool|value type=6:DataType|value shape=7:TensorShapeProto|value
        tensor=8:TensorProto|value func=10:NameAttrList|value""",
    "ListValue": """s=2:[bytes] i=3:[int64] f=4:[float] b=5:[bool] type=6:[DataType]
        shape=7:[TensorShapeProto] tensor=8:[TensorProto] func=9:[NameAttrList]""",
    "NameAttrList": "name=1:string attr=2:{string:AttrValue}",
    "NodeDef": """name=1:string op=2:string input=3:[string] device=4:string
        attr=5:{string:AttrValue}""",
    "GraphDef": "node=1:[NodeDef] library=2:FunctionDefLibrary versions=4:VersionDef",
    "VersionDef": "producer=1:int32 min_consumer=2:int32",
    "FunctionDefLibrary": "function=1:[FunctionDef]",
    "FunctionDef": """signature=1:OpDef node_def=3:[NodeDef] ret=4:{string:string}
        attr=5:{string:AttrValue} control_ret=6:{string:string}""",
    # Op definitions.
    "OpList": "op=1:[OpDef]",
    "OpDef": """name=1:string input_arg=2:[ArgDef] output_arg=3:[ArgDef] attr=4:[AttrDef]
        summary=5:string description=6:string deprecation=8:OpDeprecation is_stateful=17:bool
        control_output=20:[string]""",
    "ArgDef": """name=1:string description=2:string type=3:DataType type_attr=4:string
        number_attr=5:string type_list_attr=6:string is_ref=16:bool""",
    "AttrDef": """name=1:string type=2:string default_value=3:AttrValue description=4:string
        has_minimum=5:bool minimum=6:int64 allowed_values=7:AttrValue""",
    "OpDeprecation": "version=1:int32 explanation=2:string",
    # SavedModels.
    "SavedModel": "saved_model_schema_version=1:int64 meta_graphs=2:[MetaGraphDef]",
    "MetaGraphDef": """meta_info_def=1:MetaInfoDef graph_def=2:GraphDef saver_def=3:SaverDef
        collection_def=4:{string:CollectionDef} signature_def=5:{string:SignatureDef}
        asset_file_def=6:[AssetFileDef] object_graph_def=7:SavedObjectGraph""",
    "MetaInfoDef": "stripped_op_list=2:OpList tags=4:[string] tensorflow_version=5:string",
    "SaverDef": "restore_op_name=3:string",
    "CollectionDef": """node_list=1:NodeList|kind bytes_list=2:BytesList|kind
        any_list=5:AnyList|kind""",
    "NodeList": "value=1:[string]",
    "BytesList": "value=1:[bytes]",
    "VariableDef": "variable_name=1:string save_slice_info_def=4:SaveSliceInfoDef",
    "SaveSliceInfoDef": "full_name=1:string var_offset=3:[int64] var_shape=4:[int64]",
    "AnyList": "value=1:[google.protobuf.Any]",
    "SignatureDef": """inputs=1:{string:TensorInfo} outputs=2:{string:TensorInfo}
        method_name=3:string""",
    "TensorInfo": "name=1:string dtype=2:DataType tensor_shape=3:TensorShapeProto",
    "AssetFileDef": "tensor_info=1:TensorInfo filename=2:string",
    # The objects that TensorFlow 2 saves.
    "SavedObjectGraph": "nodes=1:[SavedObject] concrete_functions=2:{string:SavedConcreteFunction}",
    "SavedObject": """children=1:[ObjectReference] function=6:SavedFunction|kind
        variable=7:SavedVariable|kind constant=9:SavedConstant|kind""",
    "ObjectReference": "node_id=1:int32 local_name=2:string",
    "SavedVariable": "dtype=1:DataType shape=2:TensorShapeProto name=6:string",
    "SavedConstant": "operation=1:string",
    "SavedFunction": "concrete_functions=1:[string] function_spec=2:FunctionSpec",
    "FunctionSpec": "fullargspec=1:StructuredValue is_method=2:bool",
    "SavedConcreteFunction": """bound_inputs=2:[int32] output_signature=4:StructuredValue
        canonicalized_input_signature=3:StructuredValue""",
    "StructuredValue": """none_value=1:NoneValue|kind float64_value=11:double|kind
        int64_value=12:sint64|kind string_value=13:string|kind bool_value=14:bool|kind
        tensor_spec_value=33:TensorSpecProto|kind list_value=51:Items|kind tuple_value=52:Items|kind
        dict_value=53:DictValue|kind named_tuple_value=54:NamedTupleValue|kind""",
    "NoneValue": "",
    "TensorSpecProto": "name=1:string shape=2:TensorShapeProto dtype=3:DataType",
    "Items": "values=1:[StructuredValue]",
    "DictValue": "fields=1:{string:StructuredValue}",
    "NamedTupleValue": "name=1:string values=2:[PairValue]",
    "PairValue": "key=1:string value=2:StructuredValue",
    # Dimension numbers, which attributes hold as bytes. The fields have StableHLO's names.
    "DotDimensionNumbers": """lhs_contracting_dimensions=1:[int64]
        rhs_contracting_dimensions=2:[int64] lhs_batching_dimensions=3:[int64]
        rhs_batching_dimensions=4:[int64]""",
    "ConvolutionDimensionNumbers": """kernel_input_feature_dimension=3:int64
        kernel_output_feature_dimension=4:int64 kernel_spatial_dimensions=6:[int64]
        input_batch_dimension=7:int64 input_feature_dimension=8:int64
        output_batch_dimension=9:int64 output_feature_dimension=10:int64
        input_spatial_dimensions=11:[int64] output_spatial_dimensions=12:[int64]""",
    "UniformConvolutionDimensionNumbers": """input_batch_dimension=1:int64
        input_feature_dimension=2:int64 input_spatial_dimensions=3:[int64]
        kernel_input_feature_dimension=4:int64 kernel_output_feature_dimension=5:int64
        kernel_spatial_dimensions=6:[int64] output_batch_dimension=7:int64
        output_feature_dimension=8:int64 output_spatial_dimensions=9:[int64]""",
    # Checkpoints.
    "BundleHeaderProto": "num_shards=1:int32 endianness=2:int32",
    "BundleEntryProto": """dtype=1:DataType shape=2:TensorShapeProto shard_id=3:int32
        offset=4:int64 size=5:int64 crc32c=6:fixed32 slices=7:[TensorSliceProto]""",
    "TensorSliceProto": "extent=1:[Extent]",
    "Extent": "start=1:int64 length=2:int64|has_length",
}

_TEXT = re.compile(rb"(\xef\xbb\xbf)?\s*(#|[a-z_]+\s*[:{<])")


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


def parse_message(name: str, data: bytes) -> Message:
    """Parses the binary form. Raises ValueError."""
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise ValueError(f"it is not a whole {name} message") from None


def read_message(name: str, path: Path) -> Message:
    """Reads a file in the binary or the text form."""
    try:
        data = path.read_bytes()
        # A binary message starts with a field's tag. Only one, a newline, also starts a text.
        if _TEXT.match(data) and b"\x12" not in data[:512]:
            return _parse_text(name, data.decode("utf-8-sig"))
        return parse_message(name, data)
    except OSError as error:
        raise ModelError(f"cannot read {path.name}: {error.strerror}") from None
    except ValueError as error:
        raise ModelError(
            f"{path.name} is truncated or damaged: {error}. Copy or export it again."
        ) from None


def _parse_text(name: str, text: str) -> Message:
    from google.protobuf import text_format

    message = message_class(name)()
    try:
        return text_format.Parse(text, message, allow_unknown_field=True, descriptor_pool=_pool())
    except (text_format.Error, RecursionError) as error:
        raise ValueError(str(error)[:200].rstrip(".")) from None


@cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="tensorflow.proto",
        package="tensorflow",
        syntax="proto3",
        dependency=[any_pb2.DESCRIPTOR.name],
    )
    values = file.enum_type.add(name="DataType").value
    values.add(name="DT_INVALID", number=0)
    for number, data_type in DATA_TYPES.items():
        values.add(name=f"DT_{data_type.name}", number=number)
        values.add(name=f"DT_{data_type.name}_REF", number=number + REFERENCE)
    for name, fields in _MESSAGES.items():
        declare(file.message_type.add(name=name), fields)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool
