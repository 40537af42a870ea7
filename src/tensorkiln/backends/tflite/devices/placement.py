"""Fits a module to its targets, and says where each op then runs and why.

One target takes all that it can. With several, the TAC passes find the cheapest split, so an op is
rewritten for a device only where running there pays for the transfers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln.analysis import running_ops
from tensorkiln.backends.tflite.devices.costs import op_cost
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.half import make_safe_in_half
from tensorkiln.backends.tflite.devices.partitions import order_for_partitions, stranded_ops
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.devices.tac import (
    alternatives,
    annotation,
    outlining,
    picking,
)
from tensorkiln.backends.tflite.devices.tac.annotation import DEVICE, INFERENCE_TYPE
from tensorkiln.backends.tflite.devices.tac.outlining import GROUP
from tensorkiln.backends.tflite.devices.target import HOST, Refusal, Target
from tensorkiln.dialects.func import Call, functions, signatures
from tensorkiln.ir import Module, Op
from tensorkiln.transforms.aliasing import separate_aliases
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.inline import inline

_NUMBER = "tac.number"


class Placed(NamedTuple):
    op: Op
    target: Target | None  # None where nothing runs it.
    refusal: Refusal | None  # Why it is not on the first target.
    costs: dict[str, float | None]  # By target; None where it does not run.


def with_host(targets: Sequence[Target]) -> list[Target]:
    if any(target.device == HOST or not target.has_host for target in targets):
        return list(targets)
    return [*targets, find_targets([HOST])[0]._replace(floats_as=targets[0].floats_as)]


def fix_dynamic_batch(module: Module, target: Target) -> list[str]:
    """Sets a dynamic batch to 1 if the target needs that, and returns the inputs that changed."""
    if not target.needs_fixed_shapes:
        return []
    fixed = []
    for signature in signatures(module):
        for name, argument in signature.inputs.items():
            shape = argument.tensor.shape
            if shape and shape[0] is None and len(shape) > 1:
                argument.type = argument.tensor.with_shape((1, *shape[1:]))
                fixed.append(name)
    return list(dict.fromkeys(fixed))


def fit_to_targets(module: Module, targets: Sequence[Target]) -> None:
    if any(target.half_precision for target in targets):
        make_safe_in_half(module)
    if len(targets) == 1:
        fit(module, targets[0])
        return
    # An op that no rewrite helps must not share a function with those that one does.
    fitted = module.clone()
    fit(fitted, targets[0])
    stuck = {op.loc for op in running_ops(fitted) if not targets[0].supports(op)}
    for op in running_ops(module):
        if op.loc in stuck:
            op.attributes[GROUP] = "stuck"
    _plan(module, targets, rewrite=True)
    inline(module)
    eliminate_common_subexpressions(module)


def _plan(module: Module, targets: Sequence[Target], *, rewrite: bool) -> None:
    """Plans the split, and leaves calls of functions whose ops have a `tac.device`."""
    for op in module.walk():
        for name in (DEVICE, INFERENCE_TYPE):
            op.attributes.pop(name, None)
    specs = with_host(targets)
    annotation.annotate(module, device_specs=specs)
    outlining.raise_subgraphs(module)
    alternatives.fold_constants(module, fold_all_constants=True)
    alternatives.add_alternatives(module, device_specs=specs, float_versions=False, rewrite=rewrite)
    annotation.compute_costs(module, device_specs=specs)
    picking.pick_subgraphs(module, device_specs=specs, host_io=True)


def place(module: Module, targets: Sequence[Target]) -> list[Placed]:
    """Returns where each op runs, without changing the module."""
    ops, all_targets = running_ops(module), with_host(targets)
    planned = _planned_devices(module, targets) if len(targets) > 1 else {}
    stranded = [_stranded(ops, target) for target in all_targets]
    placed = []
    for number, op in enumerate(ops):
        refusals = [target.refusal(op) for target in all_targets]
        causes = [refusal or left.get(op) for refusal, left in zip(refusals, stranded)]
        able = [target for target, cause in zip(all_targets, causes) if cause is None]
        chosen = [target for target in able if target.device == planned.get(number)] or able
        refusal = causes[0]
        if refusal is None and chosen[0] is not targets[0]:
            refusal = Refusal(f"it is cheaper on {chosen[0].name}, counting the transfers")
        costs = {
            target.name: None if cause else op_cost(op, target)
            for target, cause in zip(all_targets, refusals)
        }
        placed.append(Placed(op, chosen[0] if chosen else None, refusal, costs))
    return placed


def _stranded(ops: Sequence[Op], target: Target) -> dict[Op, Refusal]:
    """Returns the ops that `target` supports, but that its delegate leaves to the CPU."""
    if (limit := target.max_partitions) is None:
        return {}
    taken = "partition" if limit == 1 else f"{limit} partitions"
    refusal = Refusal(
        f"an op on the CPU cuts it off, and {target.name} takes only the largest {taken}",
        f"change the ops that {target.name} lacks, or move them to an end of the model",
    )
    return dict.fromkeys(stranded_ops({op: target.supports(op) for op in ops}, limit), refusal)


def order_for_delegate(module: Module, target: Target) -> None:
    """Reorders the ops, where the target's delegate then takes more of them."""
    if target.max_partitions is not None:
        runs = {op: target.supports(op) for op in running_ops(module)}
        order_for_partitions(runs, target.max_partitions)
        separate_aliases(module)


def _planned_devices(module: Module, targets: Sequence[Target]) -> dict[int, str | None]:
    copy = module.clone()
    for number, op in enumerate(running_ops(copy)):
        op.attributes[_NUMBER] = number
    _plan(copy, targets, rewrite=False)
    called = {op.callee for op in copy.walk() if isinstance(op, Call)}
    chosen = (each for each in functions(copy) if each.sym_name in called)
    numbered = (op.attributes for each in chosen for op in each.walk() if _NUMBER in op.attributes)
    return {attributes[_NUMBER]: attributes.get(DEVICE) for attributes in numbered}
