"""A C++ function for each OpDef, over TensorFlow's C eager API.

Parameters run: context, inputs, outputs, required attributes, defaulted attributes, name.
Attributes that the inputs imply, such as T and N, are left to TensorFlow.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensorkiln.codegen import cpp
from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message, read_message
from tensorkiln.formats.tf_tensors import DATA_TYPES

HANDLE = "TFE_TensorHandle*"
INCLUDES = "cmath", "cstddef", "cstdint", "initializer_list", "optional", "string", "vector"
OWN_NAMES = "ctx", "call", "Invocation", "int64_t", "tensorkiln"


def _shape(shape: Message) -> str:
    sizes = ", ".join(str(dim.size) for dim in shape.dim)
    return "std::nullopt" if shape.unknown_rank else f"std::vector<int64_t>{{{sizes}}}"


def _data_type(number: int) -> str:
    known = DATA_TYPES.get(number)
    return f"TF_{known.name}" if known else f"static_cast<TF_DataType>({number})"


class _Kind(NamedTuple):
    type: str
    field: str  # Of AttrValue.
    literal: Callable[[Any], str]


KINDS = {
    "bool": _Kind("bool", "b", lambda value: str(value).lower()),
    "int": _Kind("int64_t", "i", lambda value: "INT64_MIN" if value == -(2**63) else str(value)),
    "float": _Kind("float", "f", cpp.number),
    "string": _Kind("std::string", "s", cpp.string),
    "type": _Kind("TF_DataType", "type", _data_type),
    "shape": _Kind("::tensorkiln::PartialShape", "shape", _shape),
    "tensor": _Kind("TF_Tensor*", "tensor", lambda _: "nullptr"),
    "func": _Kind("const char*", "func", lambda _: "nullptr"),
}


class _Parameter(NamedTuple):
    declaration: str
    statement: str = ""
    default: str = ""


def read_op_defs(path: Path, names: Sequence[str]) -> list[Message]:
    """Reads the named OpDefs, or all, from an op list, binary or text, or a SavedModel."""
    if path.is_dir() or path.stem == "saved_model":
        file = (
            path if path.is_file() else next(path.glob("saved_model.pb*"), path / "saved_model.pb")
        )
        graphs = read_message("SavedModel", file).meta_graphs
        listed = [op for graph in graphs for op in graph.meta_info_def.stripped_op_list.op]
    else:
        listed = read_message("OpList", path).op
    known = {op.name: op for op in listed if op.name}
    if not known:
        raise ModelError(f"{path}: it defines no op")
    if missing := [name for name in names if name not in known]:
        near = difflib.get_close_matches(missing[0], known, 3)
        hint = f"; it has {', '.join(near)}" if near else ""
        raise ModelError(f"{path}: it does not define {', '.join(missing)}{hint}")
    return [known[name] for name in dict.fromkeys(names or known)]


def generate_wrappers(category: str, ops: Sequence[Message], namespace: str) -> dict[str, str]:
    """Returns the header and the source, by file name."""
    if faults := [f"  {op.name}: {fault}" for op in ops if (fault := _fault(op))]:
        raise ModelError("\n".join(["these ops cannot be wrapped; name the others:", *faults]))
    stem = f"{cpp.identifier(category)}_ops"
    scope = "::".join(cpp.identifier(part) for part in namespace.split("::") if part)
    taken = set(OWN_NAMES)
    declarations, definitions = zip(*(_wrapper(op, cpp.identifier(op.name, taken)) for op in ops))
    header = [
        f"{cpp.BANNER}#pragma once\n",
        "".join(f"#include <{name}>\n" for name in INCLUDES),
        '#include "tensorflow/c/eager/c_api.h"\n',
        cpp.template("types.h.in"),
        f"namespace {scope} {{\n",
        *declarations,
        f"}}  // namespace {scope}\n",
    ]
    source = [
        f'{cpp.BANNER}#include "{stem}.h"\n',
        f"namespace {scope} {{",
        cpp.template("invocation.cc.in"),
        *definitions,
        f"}}  // namespace {scope}\n",
    ]
    return {f"{stem}.h": "\n".join(header), f"{stem}.cc": "\n".join(source)}


def _fault(op: Message) -> str:
    if any(argument.is_ref for argument in (*op.input_arg, *op.output_arg)):
        return "eager execution has no reference tensors"
    for attribute in op.attr:
        item = _item_kind(attribute)
        if item not in KINDS or (item != attribute.type and item in ("tensor", "func")):
            return f"its attribute '{attribute.name}' is a {attribute.type}"
    return ""


def _item_kind(attribute: Message) -> str:
    return str(attribute.type).removeprefix("list(").removesuffix(")")


def _is_list(argument: Message) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def _wrapper(op: Message, function: str) -> tuple[str, str]:
    taken = set(OWN_NAMES)
    parameters = [_Parameter("TFE_Context* ctx")]
    for argument in op.input_arg:
        name = cpp.identifier(argument.name, taken)
        type = f"::tensorkiln::Span<{HANDLE}>" if _is_list(argument) else HANDLE
        parameters.append(_Parameter(f"{type} {name}", f"call.Input({name});"))
    for argument in op.output_arg:
        name = cpp.identifier(argument.name, taken)
        type = f"std::vector<{HANDLE}>" if _is_list(argument) else HANDLE
        statement = f"call.Output({cpp.string(argument.name)}, {name});"
        parameters.append(_Parameter(f"{type}* {name}", statement))
    implied = {n for x in op.input_arg for n in (x.type_attr, x.number_attr, x.type_list_attr)}
    attributes = [_attribute(each, taken) for each in op.attr if each.name not in implied]
    parameters += sorted(attributes, key=lambda parameter: bool(parameter.default))
    label = cpp.identifier("name", taken)
    parameters.append(_Parameter(f"const char* {label}", default="nullptr"))

    def signature(declarations: list[str]) -> str:
        return f"::tensorkiln::Status {function}(\n    " + ",\n    ".join(declarations) + ")"

    defaulted = [x.declaration + f" = {x.default}" * bool(x.default) for x in parameters]
    body = [
        f"Invocation call(ctx, {cpp.string(op.name)}, {label});",
        *(parameter.statement for parameter in parameters if parameter.statement),
        "return call.Execute();",
    ]
    summary = f"{cpp.comment(op.summary)}\n" if op.summary else ""
    head = signature([parameter.declaration for parameter in parameters])
    return f"{summary}{signature(defaulted)};\n", "\n  ".join([f"{head} {{", *body]) + "\n}\n"


def _attribute(attribute: Message, taken: set[str]) -> _Parameter:
    name, kind = cpp.identifier(attribute.name, taken), KINDS[_item_kind(attribute)]
    value = attribute.default_value
    if attribute.type in KINDS:
        type = f"const {kind.type}&" if "::" in kind.type else kind.type
        default = kind.literal(getattr(value, kind.field))
    else:
        type = f"::tensorkiln::Span<{kind.type}>"
        default = "{" + ", ".join(map(kind.literal, getattr(value.list, kind.field))) + "}"
    statement = f"call.Attr({cpp.string(attribute.name)}, {name});"
    return _Parameter(f"{type} {name}", statement, default * attribute.HasField("default_value"))
