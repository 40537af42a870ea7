"""StableHLO as portable bytecode: alone, in a serialized `jax.export`, or in a TensorFlow graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln import dialects
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.composites import defined_for
from tensorkiln.dialects.func import (
    DEFAULT_SIGNATURE,
    ENTRY_FUNCTION,
    EXPORTED_NAMES,
    Call,
    Func,
    functions,
)
from tensorkiln.errors import ModelError
from tensorkiln.formats import flatbuffer
from tensorkiln.frontends.selection import Selection
from tensorkiln.ir import Module, Op, Symbol, Value, verify
from tensorkiln.text import parse

_MODULE = "13"  # Its slot in a serialized Exported. We skip the others, and any that JAX adds.
_SLOTS: dict[str, flatbuffer.Field | None] = dict.fromkeys(map(str, range(128)))
_EXPORTED = flatbuffer.Table(
    "Exported", **_SLOTS | {_MODULE: flatbuffer.Field(flatbuffer.ARRAY, "B")}
)
_RESULT_PATH = "jax.result_info"
_PATH = re.compile(r"\w+(\.\w+|\[\d+\]|\['[^']*'\])*")  # Of a leaf in a pytree: params['w'][0].


def read_bytecode_file(path: Path, selection: Selection) -> Module:
    return adapt_entry(read_bytecode(path.read_bytes(), str(path)))


def read_exported(path: Path, selection: Selection) -> Module:
    """Reads what `Exported.serialize()` gives."""
    try:
        record = flatbuffer.Reader(memoryview(path.read_bytes()), flatbuffer.Table).root(_EXPORTED)
    except flatbuffer.Malformed as error:
        raise ModelError(f"{path}: it is not a whole serialized jax.export: {error}") from None
    bytecode = b"" if record[_MODULE] is None else record[_MODULE].tobytes()
    return adapt_entry(read_bytecode(bytecode, str(path)))


def read_bytecode(bytecode: bytes, origin: str) -> Module:
    try:
        from jaxlib.mlir import ir
        from jaxlib.mlir.dialects import sdy, stablehlo
    except ImportError:
        raise ModelError(
            f"{origin}: StableHLO bytecode is read with jaxlib; "
            "run: pip install 'tensorkiln[stablehlo]'"
        ) from None
    causes: list[str] = []

    def note(diagnostic: Any) -> bool:
        causes.append(diagnostic.message)
        return True  # So that MLIR does not print it too.

    with ir.Context() as context:
        context.attach_diagnostic_handler(note)
        stablehlo.register_dialect(context)
        sdy.register_dialect(context)
        try:
            read = stablehlo.deserialize_portable_artifact(context, bytecode)
        except ValueError:
            raise ModelError(
                f"{origin}: jaxlib cannot read its StableHLO bytecode ({'; '.join(causes[:1])}); "
                "export it again, or upgrade jaxlib"
            ) from None
        text = str(read.operation.get_asm(enable_debug_info=True, print_generic_op_form=True))
    dialects.load_all()
    module = parse(text, origin)
    verify(module)
    return module


def adapt_entry(module: Module) -> Module:
    """Gives `main` a signature of plain tensors, named as the exported function names them."""
    main = module.symbols().get("main")
    if not isinstance(main, Func) or not main.body.blocks:
        return module
    has_signatures = any(
        {EXPORTED_NAMES, ENTRY_FUNCTION} & f.attributes.keys() for f in functions(module)
    )
    is_stablehlo = any(op.name.startswith("stablehlo.") for op in module.walk())
    if has_signatures or not (is_stablehlo or _RESULT_PATH in main.result_attributes(0)):
        return module
    _expose_defined_calls(module)
    _choose_platform(main, 0)
    while any(isinstance(x.op, hlo.Tuple) for x in main.returned):
        parts = [x.op.values if isinstance(x.op, hlo.Tuple) else [x] for x in main.returned]
        main.body.block.terminator.set_operands(x for part in parts for x in part)
        main.res_attrs = ()
    inputs = [_argument_path(x, module) for x in main.arguments]
    outputs = [
        str(main.result_attributes(place).get(_RESULT_PATH, "")).removeprefix("result")
        for place in range(len(main.returned))
    ]
    main.export(DEFAULT_SIGNATURE, _names(inputs, "input"), _names(outputs, "output"))
    return module


def _expose_defined_calls(module: Module) -> None:
    """Replaces each custom call whose target the user defines by the op of that name."""
    for op in list(module.walk()):
        if isinstance(op, hlo.CustomCall) and defined_for(foreign := op.as_foreign_op()):
            op.replace_with(foreign)


def _choose_platform(main: Func, index: int) -> None:
    """Binds the platform index, which a module for several takes as its first argument."""
    if main.argument_attributes(0).get("jax.global_constant") == "_platform_index":
        number = hlo.Constant(np.array(index, main.arguments[0].dtype))
        main.body.block.insert([number], main.body.block.first)
        main.arguments[0].replace_uses(number.result)
        main.erase_argument(0)


def _argument_path(argument: Value, module: Module) -> str:
    """Returns an argument's name, which with symbolic shapes is in the callee of `main`."""
    named = [argument]
    for call in argument.users:
        if isinstance(call, Call) and isinstance(callee := module.symbols()[call.target], Func):
            passed = zip(call.arguments, callee.arguments if callee.body.blocks else ())
            named += [parameter for given, parameter in passed if given is argument]
    return next((x.name for x in named if _PATH.fullmatch(x.name)), "")


def _names(paths: Sequence[str], kind: str) -> list[str]:
    """Turns `batch['image']` into batch_image. A path that starts with no name gets `kind`."""
    names = ["_".join(re.findall(r"\w+", path)) for path in paths]
    names = [f"{kind}_{name}" if name[:1].isdigit() else name for name in names]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{kind}_{place}" for place in range(len(names))]


def expand_embedded(module: Module, sites: Sequence[Op]) -> None:
    """Turns each `tf.XlaCallModule`, which jax2tf writes, into a call of the module's own code."""
    taken = set(module.symbols())
    for site in sites:
        bytecode = site.attributes["module"]
        inner = read_bytecode(
            bytecode.encode() if isinstance(bytecode, str) else bytecode, str(site)
        )
        main = inner.symbols().get("main")
        if not isinstance(main, Func):
            raise site.error("its StableHLO has no function 'main'")
        platforms = [str(name).lower() for name in site.attributes.get("platforms", ())]
        _choose_platform(main, platforms.index("cpu") if "cpu" in platforms else 0)
        if (len(main.arguments), len(main.returned)) != (len(site.inputs), len(site.results)):
            raise site.error("its operands and results do not match those of its StableHLO")
        _expose_defined_calls(inner)
        _move_functions(inner, module, taken)
        site.replace_with(Call.to(main, site.inputs))


def _move_functions(source: Module, target: Module, taken: set[str]) -> None:
    renamed = {}
    for function in functions(source):
        name = function.sym_name
        while name in taken:
            name += f"_{len(taken)}"
        taken.add(name)
        renamed[function.sym_name] = name
        function.sym_name, function.sym_visibility = name, "private"
    for function in functions(source):
        for op in function.walk():
            op.attributes = {key: _renamed(x, renamed) for key, x in op.attributes.items()}
        source.body.block.unlink(function)
        target.body.block.append(function)


def _renamed(attribute: Any, names: Mapping[str, str]) -> Any:
    if type(attribute) is tuple:
        return tuple(_renamed(item, names) for item in attribute)
    return Symbol(names.get(attribute, attribute)) if isinstance(attribute, Symbol) else attribute
