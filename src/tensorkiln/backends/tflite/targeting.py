"""The `--target` part of `convert` and `inspect`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorkiln.analysis import running_ops
from tensorkiln.backends.backend import Output, TargetNames
from tensorkiln.backends.tflite.devices.arena import arena_bytes, order_for_memory
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.placement import (
    Placed,
    fit_to_targets,
    fix_dynamic_batch,
    order_for_delegate,
    place,
    with_host,
)
from tensorkiln.backends.tflite.devices.rewrites.formulas import APPROXIMATES
from tensorkiln.backends.tflite.devices.tac.annotation import UNSUPPORTED
from tensorkiln.backends.tflite.devices.target import HOST, Target
from tensorkiln.backends.tflite.devices.vetoes import Storage, may_introduce, precision_veto
from tensorkiln.backends.tflite.writer import TfliteFile
from tensorkiln.dialects.func import signatures
from tensorkiln.dialects.tfl import quantized_element
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.formats.tflite.runtime_metadata import OpEntry, write_runtime_metadata
from tensorkiln.ir import Module, Op, format_shape
from tensorkiln.report.placement import off_device_lines
from tensorkiln.transforms.aliasing import separate_aliases

if TYPE_CHECKING:
    from tensorkiln.quantize.recipe import Precision

# The type of the activations, by `--quantize`. A recipe is taken to be int8.
ACTIVATIONS = {"int8": "int8", "int4": "int8", "auto": "int8", "recipe": "int8", "int16x8": "int16"}


class Targeting:
    """The targets. A dynamic batch is fixed at once, so that all is verified at the same shapes."""

    def __init__(
        self, names: TargetNames, source: Module, quantize: str | None, fallback: bool = True
    ) -> None:
        if isinstance(names, str | os.PathLike):
            is_list = isinstance(names, str) and not Path(names).is_file()
            names = str(names).split(",") if is_list else [names]
        self.targets = find_targets(list(names))
        if not self.targets:
            raise UsageError("the list of targets is empty")
        self.floats_as, self.fallback = ACTIVATIONS.get(quantize or "", "float32"), fallback
        self.notes: list[str] = []
        if fixed := fix_dynamic_batch(source, self.targets[0]):
            self.notes.append(
                f"{self.targets[0].name} needs fixed shapes, so the batch size of "
                f"{', '.join(fixed)} is 1; --input sets another"
            )
        self._dynamic_shapes = _dynamic_shapes(source, self.targets[0])
        self.notes += self._dynamic_shapes

    @property
    def assumed(self) -> list[Target]:
        """Returns the targets, judging float ops as they will be once quantized."""
        return [target._replace(floats_as=self.floats_as) for target in self.targets]

    def fit_to_device(self, module: Module) -> None:
        fit_to_targets(module, self.assumed)
        separate_aliases(module)
        for op in module.walk():
            if (note := op.attributes.pop(APPROXIMATES, None)) and note not in self.notes:
                self.notes.append(note)

    def may_introduce(self, op: Op) -> bool:
        """Returns whether the quantizer may make `op`, which the device must then run."""
        return may_introduce(self.assumed[0], op)

    def veto(self, op: Op, precision: Precision) -> str:
        """Returns why the device cannot run `op` in `precision`, or "" if it can."""
        is_widened = precision.activations is None and not precision.name.startswith("dynamic")
        types = precision.weights, precision.activations
        # One scale makes widened weights no easier for a delegate, only for an old CPU runtime.
        storage = Storage(*types, precision.per_channel or is_widened, is_widened)
        return precision_veto(self.targets[0], op, storage)

    @staticmethod
    def order_ops(module: Module, target: Target) -> None:
        order_for_delegate(module, target)
        if not target.has_host:
            order_for_memory(module)

    def half_precision_ops(self, module: Module) -> set[Op]:
        """Returns the float ops that a device will compute in float16.

        A delegate takes all that it can, even where a split says that the CPU is cheaper.
        """
        return {
            each.op
            for target in self.targets
            if target.half_precision
            for each in place(module, [target])
            if each.target is target and not any(map(quantized_element, each.op.results))
        }

    @property
    def is_elsewhere(self) -> bool:
        """Returns whether the file is for another processor than one like this machine's."""
        return any(target.name != HOST for target in self.targets)

    def estimated_seconds(self, module: Module) -> float:
        return _microseconds(place(module, self.targets)) / 1e6

    def placed(self, output: Output, file: TfliteFile) -> Output:
        placed = place(output.module, self.targets)
        facts = self._facts(output.module, placed)
        self._check(facts)
        return output._replace(
            notes=[*output.notes, *self.notes],
            placement=facts,
            runtime_metadata=partial(self._runtime_metadata, placed, file),
        )

    def inspected(self, module: Module, is_written: bool) -> dict[str, Any]:
        """Returns the placement of a file as it is, or else of the model as `convert` fits it."""
        first = self.targets[0]
        forms = [form for each in first.ops.values() for form in each]
        if not is_written and not any("float32" in (form.types or ["float32"]) for form in forms):
            self.floats_as = "int8"
            self.notes.append(f"{first.name} runs no float, so this supposes --quantize int8")
        for op in module.walk():  # A device takes a file's dynamic batch as the 1 that it now is.
            op.refine()
        fitted = module.clone() if is_written else module
        self.fit_to_device(fitted)
        if not is_written:
            self.order_ops(module, self.assumed[0])
        facts = self._facts(module, place(module, self.assumed))
        stuck = {op.loc for op in running_ops(fitted) if not self.assumed[0].supports(op)}
        for op in facts["ops"] if is_written else ():
            if op["per_device_costs"][first.name] is None and op["name"] not in stuck:
                op["advice"] = "`convert` with this --target rewrites it"
        return facts

    def _facts(self, module: Module, placed: Sequence[Placed]) -> dict[str, Any]:
        targets = with_host(self.targets)
        ops = [
            {
                "name": op.loc,
                "op": op.name,
                "device": target and target.name,
                "cause": refusal and refusal.cause,
                "advice": refusal and refusal.advice,
                "per_device_costs": costs,
            }
            for op, target, refusal, costs in placed
        ]
        return {
            "targets": [target.name for target in self.targets],
            "op_counts": dict(Counter(op["device"] or "none" for op in ops)),
            "microseconds": _microseconds(placed),
            "measured_costs": {target.name: target.costs.measured or None for target in targets},
            "arena_bytes": None if targets[0].has_host else arena_bytes(module),
            "ops": ops,
        }

    def _check(self, facts: dict[str, Any]) -> None:
        """Refuses an op with nowhere to run, and one on the CPU unless that is allowed."""
        devices = [target.name for target in self.targets if target.device != HOST]
        strays = [
            op
            for op in facts["ops"]
            if op["device"] is None
            or (devices and op["device"] not in devices and not self.fallback)
        ]
        if strays:
            count = f"{len(strays)} of {len(facts['ops'])} ops"
            head = f"{count} do not run on {' or '.join(devices) or 'the CPU'}:"
            raise ModelError("\n  ".join([head, *self._dynamic_shapes, *off_device_lines(strays)]))

    def _runtime_metadata(self, placed: Sequence[Placed], file: TfliteFile) -> bytes:
        targets, places = with_host(self.targets), file.op_indices()
        names = [target.name for target in targets]
        subgraphs: list[list[OpEntry]] = [[] for _ in range(file.subgraph_count)]
        for op, target, _, costs in placed:
            if target is not None and op in places:
                subgraph, index = places[op]
                known = [UNSUPPORTED if cost is None else cost for cost in costs.values()]
                subgraphs[subgraph].append((index, names.index(target.name), known))
        return write_runtime_metadata([target.device for target in targets], subgraphs)


def _microseconds(placed: Sequence[Placed]) -> float:
    return sum(x.costs[x.target.name] or 0 for x in placed if x.target)


def _dynamic_shapes(source: Module, target: Target) -> list[str]:
    """Names the dynamic inputs, each of which keeps most ops off a device."""
    inputs = {name: x.tensor for each in signatures(source) for name, x in each.inputs.items()}
    return [
        f"{target.name} needs fixed shapes, and '{name}' is {format_shape(tensor.shape)}; "
        "fix it with --input"
        for name, tensor in inputs.items()
        if target.needs_fixed_shapes and not tensor.is_static
    ]
