"""A module of StableHLO ops as text, or as portable bytecode."""

from __future__ import annotations

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.func import (
    DEFAULT_SIGNATURE,
    EXPORTED_NAMES,
    Func,
    distinct_signatures,
)
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.ir import Module
from tensorkiln.text import print_module

ENTRY = "main"  # The function that XLA compiles.
BYTECODE_VERSION = "1.8.0"  # Readers of this version and of all later ones take it.


def name_entries(module: Module) -> None:
    """Names the default or first signature `main`, and the others by their keys."""
    signatures = sorted(distinct_signatures(module), key=lambda x: x.key != DEFAULT_SIGNATURE)
    for op in module.body.block:
        if not isinstance(op, Func):
            op.erase()
    module.attributes.clear()
    for place, (key, function, inputs, outputs) in enumerate(signatures):
        keys = function.attributes.get(EXPORTED_NAMES, (key,))
        function.attributes = {"sym_name": f"signature_{key}" if place else ENTRY}
        function.export(key, list(inputs), list(outputs))
        function.attributes[EXPORTED_NAMES] = keys
        for name, argument in inputs.items():
            argument.name = name
        for name, attributes in zip(outputs, function.res_attrs):
            attributes["jax.result_info"] = name


def notes_on(module: Module) -> list[str]:
    """Warns of an XLA bug, seen in jaxlib 0.10.2 from plain JAX too, that no barrier avoids."""
    ops = list(module.walk())
    pads = (op for op in ops if isinstance(op, hlo.Pad) and op.input.rank == 4)
    pads_channels = any(op.edge_padding_low[-1] or op.edge_padding_high[-1] for op in pads)
    if not (pads_channels and any(isinstance(op, hlo.ReduceWindow) for op in ops)):
        return []
    return [
        "it pads channels and pools, which XLA's CPU back end can fuse into wrong values; there, "
        "set XLA_FLAGS=--xla_cpu_experimental_ynn_fusion_type="
    ]


def export_text(module: Module, *, strip: bool = False) -> bytes:
    """Prints the module, with each op's layer name as its location unless `strip`."""
    return print_module(module, locations=not strip).encode()


def to_bytecode(text: bytes) -> bytes:
    try:
        from jaxlib._jax import mlir
    except ImportError:
        raise UsageError(
            "StableHLO bytecode is written with jaxlib; run: pip install 'tensorkiln[stablehlo]', "
            "or write text, with the suffix .stablehlo"
        ) from None
    try:
        return bytes(mlir.serialize_portable_artifact(text, BYTECODE_VERSION))
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(
            f"jaxlib cannot write it as bytecode ({cause}); write text, with the suffix .stablehlo"
        ) from None
