"""The passes of a conversion, in order. Each stage imports its own, so a run loads no others."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from functools import partial

from tensorkiln import dialects, passes
from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module
from tensorkiln.rewrite import Rule, Step, apply_rules, flag_of


def steps_to_tfl(
    module: Module,
    *,
    user_rules: Sequence[Rule] = (),
    allow_custom_ops: bool = False,
    runtime_version: str = "",
) -> list[Step]:
    """From any source dialect to optimized builtin ops."""

    def apply_user_rules(module: Module) -> None:
        apply_rules(module, user_rules)

    plugged = [apply_user_rules] if user_rules else []
    present = {op.name.partition(".")[0] for op in module.walk()}
    steps: list[Step] = []
    if present & {"tf", "tf_saved_model", "keras"}:
        steps += [*simplify_tf(), *plugged, *legalize_tf(runtime_version)]
    if allow_custom_ops:
        from tensorkiln.passes.custom_ops import keep_as_custom_ops, raise_custom_ops

        steps += [raise_custom_ops, keep_as_custom_ops]
    steps += [*optimize_tfl(runtime_version), *plugged]
    # A module that came as builtins passes through, whatever runtime it was made for.
    return steps if present <= {"builtin", "func", "arith", "tfl"} else [*steps, refuse_leftovers]


def simplify_tf() -> list[Step]:
    """Leaves one self-contained function for each signature, still in the tf dialect."""
    from tensorkiln.passes.control_flow import simplify_control_flow
    from tensorkiln.passes.control_flow.regions import control_flow_to_regions
    from tensorkiln.passes.inline import inline
    from tensorkiln.passes.resource_ops import decompose_resource_ops
    from tensorkiln.passes.saved_model import freeze_variables
    from tensorkiln.passes.tensor_list import lower_tensor_lists

    return [
        control_flow_to_regions,
        inline,
        simplify_control_flow,
        decompose_resource_ops,
        freeze_variables,
        simplify_control_flow,
        lower_tensor_lists,
    ]


def legalize_tf(runtime_version: str = "") -> list[Step]:
    from tensorkiln.passes.composites.decompose import decompose
    from tensorkiln.passes.composites.raise_to_tf import raise_to_tf
    from tensorkiln.passes.hash_tables import legalize_hash_tables
    from tensorkiln.passes.legalize_tf import legalize_tf
    from tensorkiln.passes.legalize_tf.state import insert_call_once
    from tensorkiln.passes.optimize import recognize_activations
    from tensorkiln.passes.prepare_tf import prepare_tf
    from tensorkiln.passes.prepare_tf.half import widen_half

    return [
        legalize_hash_tables,
        widen_half,
        partial(recognize_activations, runtime_version=runtime_version),
        decompose,
        raise_to_tf,
        prepare_tf,
        legalize_tf,
        insert_call_once,
    ]


def optimize_tfl(runtime_version: str = "") -> list[Step]:
    from tensorkiln.passes import optimize
    from tensorkiln.passes.cleanup import eliminate_common_subexpressions

    return [
        optimize.optimize_broadcasts,
        optimize.canonicalize,
        optimize.optimize_batch_matmuls,
        optimize.push_transposes,
        partial(optimize.optimize, runtime_version=runtime_version),
        eliminate_common_subexpressions,
    ]


def refuse_leftovers(module: Module) -> None:
    from tensorkiln.passes import legalize_tf
    from tensorkiln.passes.composites import decompose
    from tensorkiln.passes.runtime_verify import verify_runtime_support
    from tensorkiln.passes.unsupported import refuse_unsupported

    refuse_unsupported(module, [*legalize_tf.RULES, *decompose.RULES])
    verify_runtime_support(module)


def run(module: Module, steps: Iterable[Step]) -> None:
    for step in steps:
        try:
            step(module)
        except VerificationError as error:
            raise VerificationError(f"in the pass {flag_of(step)}, {error}") from error


def load_all_passes() -> None:
    dialects.load_all()
    passes.load_all()
    importlib.import_module("tensorkiln.quantize.tfl.passes")
