"""The passes of this back end, as `convert` runs them."""

from __future__ import annotations

from tensorkiln.backends.saved_model.cpu_kernels import fit_cpu_kernels
from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.backends.saved_model.quantize.composites import call_twins, insert_library
from tensorkiln.backends.saved_model.quantize.lifting import lift_units
from tensorkiln.backends.saved_model.quantize.optimize import optimize_integers
from tensorkiln.backends.saved_model.quantize.xla import use_xla_ops
from tensorkiln.ir import Module
from tensorkiln.quantize.lifting.quantizer import LiftingQuantizer
from tensorkiln.quantize.options import OP_SETS, QuantizationOptions
from tensorkiln.transforms.inline import inline


class TfQuantizer(LiftingQuantizer):
    backend: TfBackend

    def __init__(self, module: Module, options: QuantizationOptions) -> None:
        # The op set with every integer form sets the trait; `contraction_veto` does the rest.
        lift_units(module, target_opset=OpSet.TF)
        op_set = OpSet.named(options.get("op_set") or OP_SETS[0])
        super().__init__(TfBackend(module, op_set), options)

    def lower(self) -> None:
        module, op_set = self.module, self.backend.op_set
        insert_library(module, target_opset=op_set)
        call_twins(self.backend)
        inline(module)
        optimize_integers(module)
        if op_set is OpSet.XLA:
            use_xla_ops(module)
            optimize_integers(module)
        fit_cpu_kernels(module)
