"""The passes of a conversion, in order. Each stage imports its own, so a run loads no others."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from functools import partial

from tensorkiln import dialects
from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module
from tensorkiln.rewrite import Rule, Step, apply_rules, flag_of


def steps_to_tfl(
    module: Module,
    *,
    user_rules: Sequence[Rule] = (),
    allow_custom_ops: bool = False,
    runtime_version: str = "",
    allow_leftovers: bool = False,
) -> list[Step]:
    """From any source dialect to optimized builtin ops, and any leftovers that are allowed."""
    plugged, present = _plugged(user_rules), module.dialects()
    steps: list[Step] = []
    is_stablehlo = bool(present & {"stablehlo", "chlo"})
    if is_stablehlo or present & {"nn", "tf", "tf_saved_model"}:
        to_tf = legalize_stablehlo() if is_stablehlo else simplify_tf()
        steps += [*to_tf, *plugged, *legalize_tf(runtime_version, keep_double=allow_leftovers)]
    if allow_custom_ops and is_stablehlo:
        from tensorkiln.frontends.stablehlo.legalize.prepare import expose_custom_calls

        steps.append(expose_custom_calls)
    if allow_custom_ops:
        from tensorkiln.backends.tflite.custom_ops import keep_as_custom_ops, raise_custom_ops

        steps += [raise_custom_ops, keep_as_custom_ops]
    steps += [*optimize_tfl(runtime_version), *plugged]
    # A module that came as builtins passes through, whatever runtime it was made for.
    came_as_builtins = present <= {"builtin", "func", "arith", "tfl"}
    return steps if allow_leftovers or came_as_builtins else [*steps, refuse_leftovers]


def steps_to_tf(module: Module, user_rules: Sequence[Rule] = ()) -> list[Step]:
    """To ops that TensorFlow itself runs. It has tensor lists, so they stay."""
    from tensorkiln.dialects.tf.composites import defined_for
    from tensorkiln.transforms.composites.decompose import decompose
    from tensorkiln.transforms.composites.raise_to_tf import raise_to_tf
    from tensorkiln.transforms.lowering import lower

    expansion = [decompose, raise_to_tf] if any(map(defined_for, module.walk())) else []
    return [lower, *simplify_tf(keep_lists=True), *_plugged(user_rules), *expansion]


def steps_to_stablehlo(
    module: Module, user_rules: Sequence[Rule] = (), quantizing: bool = False
) -> list[Step]:
    """By way of optimized builtins, unless it is StableHLO already and is only to be written."""
    from tensorkiln.backends.stablehlo.legalize import legalize_to_stablehlo
    from tensorkiln.backends.stablehlo.legalize.integers import lower_to_integers
    from tensorkiln.backends.stablehlo.legalize.quant_types import convert_quant_types
    from tensorkiln.backends.stablehlo.legalize.quantized import (
        dequantize_interface,
        widen_half_weights,
    )
    from tensorkiln.backends.stablehlo.legalize.refinement import make_static
    from tensorkiln.backends.stablehlo.legalize.refusal import refuse_unexportable
    from tensorkiln.frontends.stablehlo.legalize import prepare

    steps: list[Step]
    if quantizing or module.dialects() - {"builtin", "func", "stablehlo", "chlo", "sdy"}:
        to_tfl = steps_to_tfl(module, user_rules=user_rules, allow_leftovers=True)
        steps = [convert_quant_types, *([widen_half_weights] if quantizing else []), *to_tfl]
    else:
        steps = [prepare.drop_shape_assertions, prepare.lower_composites, prepare.prepare_hlo]
        steps += _plugged(user_rules)
    steps += [dequantize_interface, legalize_to_stablehlo, make_static, refuse_unexportable]
    return steps if quantizing else [*steps, lower_to_integers]


def optimize_tf(device: str = "cpu") -> list[Step]:
    from tensorkiln.backends.saved_model.cpu_kernels import fit_cpu_kernels
    from tensorkiln.backends.saved_model.fused_kernels import fuse_kernels
    from tensorkiln.backends.saved_model.optimize import optimize_tf

    return [optimize_tf, partial(fuse_kernels, default_device=device), fit_cpu_kernels]


def _plugged(user_rules: Sequence[Rule]) -> list[Step]:
    def apply_user_rules(module: Module) -> None:
        apply_rules(module, user_rules)

    return [apply_user_rules] if user_rules else []


def simplify_tf(*, keep_lists: bool = False) -> list[Step]:
    """Leaves one self-contained function for each signature, still in the tf dialect."""
    from tensorkiln.transforms.control_flow import simplify_control_flow
    from tensorkiln.transforms.control_flow.regions import control_flow_to_regions
    from tensorkiln.transforms.inline import inline
    from tensorkiln.transforms.resource_ops import decompose_resource_ops
    from tensorkiln.transforms.tensor_list import lower_tensor_lists
    from tensorkiln.transforms.variables import freeze_variables

    return [
        control_flow_to_regions,
        inline,
        simplify_control_flow,
        decompose_resource_ops,
        freeze_variables,
        simplify_control_flow,
        *([] if keep_lists else [lower_tensor_lists]),
    ]


def legalize_stablehlo() -> list[Step]:
    """Leaves what `simplify_tf` does. A graph from jax2tf holds both dialects."""
    from tensorkiln.frontends.stablehlo.legalize import legalize_stablehlo, prepare

    return [
        prepare.drop_shape_assertions,
        prepare.lower_composites,
        prepare.prepare_hlo,
        *simplify_tf(),
        legalize_stablehlo,
    ]


def legalize_tf(runtime_version: str = "", *, keep_double: bool = False) -> list[Step]:
    from tensorkiln.transforms.composites.decompose import decompose
    from tensorkiln.transforms.composites.raise_to_tf import raise_to_tf
    from tensorkiln.transforms.hash_tables import legalize_hash_tables
    from tensorkiln.transforms.legalize_tf import legalize_tf
    from tensorkiln.transforms.legalize_tf.double import narrow_double
    from tensorkiln.transforms.legalize_tf.nn_builtins import has_builtin
    from tensorkiln.transforms.legalize_tf.state import insert_call_once
    from tensorkiln.transforms.lowering import lower
    from tensorkiln.transforms.prepare_tf import prepare_tf
    from tensorkiln.transforms.prepare_tf.half import widen_half
    from tensorkiln.transforms.prepare_tf.truncation import expand_truncating_casts
    from tensorkiln.transforms.raising import raise_to_nn

    supports = partial(has_builtin, runtime_version=runtime_version)
    return [
        legalize_hash_tables,
        expand_truncating_casts,
        widen_half,
        *([] if keep_double else [narrow_double]),
        partial(raise_to_nn, supports=supports),
        partial(lower, supports=supports),
        decompose,
        raise_to_tf,
        prepare_tf,
        legalize_tf,
        insert_call_once,
    ]


def optimize_tfl(runtime_version: str = "") -> list[Step]:
    from tensorkiln.transforms import optimize
    from tensorkiln.transforms.aliasing import separate_aliases
    from tensorkiln.transforms.cleanup import eliminate_common_subexpressions

    return [
        optimize.optimize_broadcasts,
        optimize.canonicalize,
        optimize.optimize_batch_matmuls,
        optimize.push_transposes,
        partial(optimize.optimize, runtime_version=runtime_version),
        eliminate_common_subexpressions,
        separate_aliases,
    ]


def refuse_leftovers(module: Module) -> None:
    from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
    from tensorkiln.transforms import legalize_tf
    from tensorkiln.transforms.composites import decompose
    from tensorkiln.transforms.unsupported import refuse_unsupported

    rules = [*legalize_tf.RULES, *decompose.RULES]
    if "stablehlo" in module.dialects():
        from tensorkiln.frontends.stablehlo import legalize as legalize_stablehlo

        rules += legalize_stablehlo.RULES
    refuse_unsupported(module, rules)
    verify_runtime_support(module)


def run(module: Module, steps: Iterable[Step]) -> None:
    for step in steps:
        try:
            step(module)
        except VerificationError as error:
            raise VerificationError(f"in the pass {flag_of(step)}, {error}") from error


def load_all_passes() -> None:
    import pkgutil

    dialects.load_all()
    importlib.import_module("tensorkiln.transforms.raising")
    for package in ("transforms", "frontends.stablehlo", "backends", "runtime.passes", "upstream"):
        root = importlib.import_module(f"tensorkiln.{package}")
        for found in pkgutil.walk_packages(root.__path__, f"{root.__name__}."):
            importlib.import_module(found.name)
    importlib.import_module("tensorkiln.runtime.lowering")
