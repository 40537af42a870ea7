"""Forms that survive float16, in which GPUs compute a float32 model by default.

Each rule leaves the float32 result as it was, so one file is right on the CPU and on the GPU.
backends/tflite/half_precision.py catches what no rule helps.
"""

from __future__ import annotations

from tensorkiln.backends.tflite.devices.half import constants, masks, norms
from tensorkiln.ir import Module
from tensorkiln.rewrite import apply_rules, rules_in
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.optimize.algebra import drop_neutral_operand
from tensorkiln.transforms.optimize.guard import Guarded


def make_safe_in_half(module: Module) -> None:
    """Rewrites the formulas whose intermediate values leave float16's range."""
    # Masks and norms go first: they remove constants that the last rules would only patch.
    stages = [
        [*rules_in(masks), norms.expand_l2_normalization, norms.center_variance],
        [norms.rescale_norm],
        [norms.rescale_root],
        rules_in(constants),
    ]
    changed = [apply_rules(module, [Guarded(each, None) for each in stage]) for stage in stages]
    if any(changed):
        apply_rules(module, [Guarded(drop_neutral_operand, None)])
        eliminate_common_subexpressions(module)
