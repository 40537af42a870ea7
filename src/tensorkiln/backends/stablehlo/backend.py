"""`--to stablehlo`: text or portable bytecode that XLA compiles."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Literal

from tensorkiln.backends.backend import Backend, Folder, Output
from tensorkiln.backends.stablehlo.legalize import legalize_to_stablehlo
from tensorkiln.backends.stablehlo.legalize.integers import lower_to_integers
from tensorkiln.backends.stablehlo.legalize.quant_types import convert_quant_types
from tensorkiln.backends.stablehlo.legalize.quantized import (
    dequantize_interface,
    widen_half_weights,
)
from tensorkiln.backends.stablehlo.legalize.refinement import make_static
from tensorkiln.backends.stablehlo.legalize.refusal import refuse_unexportable
from tensorkiln.backends.stablehlo.writer import export_text, name_entries, notes_on, to_bytecode
from tensorkiln.frontends.stablehlo.reader import read_bytecode
from tensorkiln.ir import Module
from tensorkiln.quantize.options import QuantizationOptions
from tensorkiln.report.facts import op_counts
from tensorkiln.rewrite import ModulePass
from tensorkiln.text import parse

if TYPE_CHECKING:
    from tensorkiln.quantize.quantizer import Quantizer

_ORIGIN = "the converted model"


class StableHlo(Backend):
    @property
    def is_bytecode(self) -> bool:
        return self.options.to == "stablehlo-bytecode"

    def dialect(self, source: Module) -> Literal["stablehlo", "tfl"]:
        """Goes through optimized builtins, unless it is StableHLO that is only to be written."""
        others = source.dialects() - {"builtin", "func", "stablehlo", "chlo", "sdy"}
        return "tfl" if others or self.is_quantizing else "stablehlo"

    def prepare(self, source: Module) -> list[ModulePass]:
        if self.is_quantizing:
            return [convert_quant_types, widen_half_weights]
        return [convert_quant_types] if self.dialect(source) == "tfl" else []

    def legalize(self, source: Module) -> list[ModulePass]:
        passes = [dequantize_interface, legalize_to_stablehlo, make_static, refuse_unexportable]
        return [*passes, *([] if self.is_quantizing else [lower_to_integers])]

    def export(self, module: Module) -> Output:
        name_entries(module)
        content = export_text(module, strip=self.options.strip)
        content = to_bytecode(content) if self.is_bytecode else content
        facts = len(content), op_counts(module), notes_on(module)
        return Output(module, lambda out: out.write(content), *facts)

    def read_back(self, output: Output) -> Module:
        assert not isinstance(output.content, Folder)
        output.content(written := io.BytesIO())
        if self.is_bytecode:
            return read_bytecode(written.getvalue(), _ORIGIN)
        return parse(written.getvalue().decode(), _ORIGIN)

    def quantizer(self, module: Module, options: QuantizationOptions) -> Quantizer:
        from tensorkiln.backends.stablehlo.quantize.quantizer import HloQuantizer

        return HloQuantizer(module.clone(), options)


BACKEND = StableHlo
