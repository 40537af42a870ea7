"""The passes of this back end, as `convert` runs them."""

from __future__ import annotations

from tensorkiln.ir import Module
from tensorkiln.passes.cleanup import eliminate_common_subexpressions
from tensorkiln.passes.export_stablehlo.integers import lower_to_integers
from tensorkiln.passes.inline import inline
from tensorkiln.quantize.lifting.quantizer import SpotQuantizer
from tensorkiln.quantize.stablehlo.backend import HloBackend
from tensorkiln.quantize.stablehlo.composites import call_twins
from tensorkiln.quantize.stablehlo.lifting import lift_spots


class HloQuantizer(SpotQuantizer):
    backend: HloBackend

    def __init__(self, module: Module) -> None:
        lift_spots(module)
        super().__init__(HloBackend(module))

    def lower(self) -> None:
        call_twins(self.backend, floats_where_wanted=True)
        inline(self.module)
        lower_to_integers(self.module)
        eliminate_common_subexpressions(self.module)
