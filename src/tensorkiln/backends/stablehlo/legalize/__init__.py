"""From tf ops to StableHLO, by way of the builtins, which narrow them to a small set.

formulas, rearranging      builtins that StableHLO lacks, in terms of simpler ones
elementwise, layout, …     those simpler ones, as StableHLO
sizes, forms, refinement   dynamic dimensions, in a form that XLA refines
quantized, integers        quantized types, and the plain integers that they end as
"""

from __future__ import annotations

from tensorkiln.backends.stablehlo.legalize import (
    control_flow,
    elementwise,
    formulas,
    indexing,
    layers,
    layout,
    quantized,
    rearranging,
    reductions,
)
from tensorkiln.dialects import nn, tf, tfl
from tensorkiln.ir import STRING, Const, Module, Op, Tensor
from tensorkiln.rewrite import Replacement, Rule, apply_rules, register_pass, rules_in
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.composites.decompose import decompose
from tensorkiln.transforms.legalize_tf import legalize_tf
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS
from tensorkiln.transforms.prepare_tf import prepare_tf

# The rules also take the tf ops that mean just what a builtin does, in types that LiteRT lacks.
_PLAIN_TF = {*BUILTINS, tf.Cast, tf.MatMul, tf.TruncateMod, tf.Yield}


class _Exporting(Rule):
    """Most rules are rooted at abstract ops, which ops of other meanings derive from too."""

    def __call__(self, op: Op) -> Replacement:
        is_known = isinstance(op, nn.NnOp | tfl.TflOp | tfl.Yield | Const) or type(op) in _PLAIN_TF
        types = (x.type for x in (*op.inputs, *op.results))
        has_text = any(isinstance(type, Tensor) and type.element is STRING for type in types)
        is_due = is_known and not has_text and not op.name.startswith("stablehlo.")
        return super().__call__(op) if is_due else None


_SIMPLIFYING = [_Exporting(x.function) for x in rules_in(quantized, formulas, rearranging)]
RULES = _SIMPLIFYING + [
    _Exporting(x.function)
    for x in rules_in(elementwise, layout, indexing, reductions, layers, control_flow)
]


@register_pass("xla-legalize-tf")
def legalize_to_stablehlo(
    module: Module,
    *,
    device_type: str = "",
    prefer_tf2xla: bool = False,
    use_tf2xla_fallback: bool = False,
) -> None:
    """Replace tf and tfl ops by StableHLO. Any that have no such form stay.

    The options choose between TensorFlow's two lowerings. There is one here, for all devices.
    """
    present = module.dialects()
    if "tf" in present:
        for narrow in (decompose, prepare_tf, legalize_tf):
            narrow(module)
    if present & {"tf", "tfl"}:
        control_flow.widen_narrow_starts(module)
        apply_rules(module, _SIMPLIFYING)
        decompose(module)
    apply_rules(module, RULES, folding=False)  # Folding would store each broadcast whole.
    eliminate_common_subexpressions(module)
