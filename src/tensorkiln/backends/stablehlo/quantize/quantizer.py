"""The passes of this back end, as `convert` runs them."""

from __future__ import annotations

from tensorkiln.backends.stablehlo.legalize.integers import lower_to_integers
from tensorkiln.backends.stablehlo.quantize.backend import HloBackend
from tensorkiln.backends.stablehlo.quantize.composites import call_twins
from tensorkiln.backends.stablehlo.quantize.lifting import lift_units
from tensorkiln.ir import Module
from tensorkiln.quantize.lifting.quantizer import LiftingQuantizer
from tensorkiln.quantize.options import QuantizationOptions
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.inline import inline


class HloQuantizer(LiftingQuantizer):
    backend: HloBackend

    def __init__(self, module: Module, options: QuantizationOptions) -> None:
        lift_units(module)
        super().__init__(HloBackend(module), options)

    def lower(self) -> None:
        call_twins(self.backend, floats_where_wanted=True)
        inline(self.module)
        lower_to_integers(self.module)
        eliminate_common_subexpressions(self.module)
