"""ONNX's protobuf messages, as far as we use them, in a private descriptor pool.

protobuf copies what it parses. So large weights are first cut out of the bytes, and each such
tensor gets the field `mapped`, which says where in the file its data lies.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message, declare
from tensorkiln.formats.mapping import Array

MAX_GRAPH_BYTES = 1 << 30  # Of all but the mapped weights.
MAX_FIELDS = 1_000_000  # Nodes, tensors and types, in the graphs that are large enough to scan.
MAX_DEPTH = 100  # Of messages, as in protobuf.
MIN_MAPPED = 1 << 13  # Smaller messages are not worth scanning.

_MESSAGES = {
    "Model": "graph=7:Graph opset_import=8:[Opset] functions=25:[Function]",
    "Opset": "domain=1:string version=2:int64",
    "Function": """name=1:string input=4:[string] output=5:[string] node=7:[Node]
        opset_import=9:[Opset] domain=10:string attribute_proto=11:[Attribute]
        overload=13:string""",
    "Graph": """node=1:[Node] initializer=5:[Tensor] input=11:[ValueInfo] output=12:[ValueInfo]
        sparse_initializer=15:[SparseTensor]""",
    "Node": """input=1:[string] output=2:[string] name=3:string op_type=4:string
        attribute=5:[Attribute] domain=7:string overload=8:string metadata_props=9:[Entry]""",
    "Attribute": """name=1:string f=2:float i=3:int64 s=4:bytes t=5:Tensor g=6:Graph
        floats=7:[float] ints=8:[int64] strings=9:[bytes] type=20:int32 ref_attr_name=21:string
        sparse_tensor=22:SparseTensor""",
    "Tensor": """dims=1:[int64] data_type=2:int32 float_data=4:[float] int32_data=5:[int32]
        int64_data=7:[int64] name=8:string raw_data=9:bytes double_data=10:[double]
        uint64_data=11:[uint64] external_data=13:[Entry] data_location=14:int32
        mapped=1000:[uint64]""",
    "SparseTensor": "values=1:Tensor indices=2:Tensor dims=3:[int64]",
    "Entry": "key=1:string value=2:string",
    "ValueInfo": "name=1:string type=2:Type",
    "Type": "tensor_type=1:TensorType",
    "TensorType": "elem_type=1:int32 shape=2:Shape",
    "Shape": "dim=1:[Dim]",
    "Dim": "dim_value=1:int64|value dim_param=2:string|value",
}

# For each message, the fields that lead to weights.
_PATHS = {
    "Model": {7: "Graph"},
    "Graph": {1: "Node", 5: "Tensor"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph"},
    "Tensor": {9: "raw_data"},
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32, _MAPPED_FIELD = 0, 1, 2, 5, 1000


def parse_model(data: Array) -> Message:
    """Returns the model in these bytes. Its tensors' `mapped` ranges refer to them."""
    try:
        pieces = _Scanner(data).without_weights("Model", 0, len(data), 0)
        if sum(map(len, pieces)) > MAX_GRAPH_BYTES:
            raise ModelError(f"apart from its raw weights, it has over {MAX_GRAPH_BYTES:,} bytes")
        return _model_class().FromString(b"".join(pieces))
    except (DecodeError, IndexError):
        raise ModelError(
            "it is a truncated or damaged ONNX file. Copy or export it again."
        ) from None


class _Scanner:
    def __init__(self, data: Array) -> None:
        self.data, self.fields = data.data, 0

    def without_weights(self, kind: str, at: int, end: int, depth: int) -> list[Any]:
        """Returns the bytes of the message from `at` to `end`, in pieces."""
        pieces: list[Any] = []
        copied = at
        while at < end:
            self.fields += 1
            if self.fields > MAX_FIELDS:
                raise ModelError(f"it has over {MAX_FIELDS:,} nodes, tensors and types")
            tag, start = self._varint(at)
            if tag & 7 in (_VARINT, _DELIMITED):
                number, start = self._varint(start)
                size = number if tag & 7 == _DELIMITED else 0
            else:
                size = {_FIXED64: 8, _FIXED32: 4}.get(tag & 7, end)
            if start + size > end or depth > MAX_DEPTH:
                raise DecodeError
            if size >= MIN_MAPPED and (inner := _PATHS[kind].get(tag >> 3)):
                if inner == "raw_data":
                    tag, held = _MAPPED_FIELD << 3 | _DELIMITED, [_encoded(start, start + size)]
                else:
                    held = self.without_weights(inner, start, start + size, depth + 1)
                pieces += self.data[copied:at], _encoded(tag, sum(map(len, held))), *held
                copied = start + size
            at = start + size
        return [*pieces, self.data[copied:end]]

    def _varint(self, at: int) -> tuple[int, int]:
        """Returns the number, and where it ends."""
        number = 0
        for place in range(10):
            byte = self.data[at + place]
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return number, at + place + 1
        raise DecodeError


def _encoded(*numbers: int) -> bytes:
    """Returns them as varints."""
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


@cache
def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto", package="onnx", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declare(file.message_type.add(name=name), fields)
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.Model"))
