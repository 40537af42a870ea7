"""`--to tflite`, and `--to mlir`, which is the same module as text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import IO, TYPE_CHECKING

from tensorkiln.backends.backend import Backend, Output
from tensorkiln.backends.tflite.empty_outputs import copy_empty_outputs
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.backends.tflite.writer import TfliteFile, export_tflite
from tensorkiln.errors import UsageError, warn
from tensorkiln.ir import Module
from tensorkiln.quantize.goals import Goals
from tensorkiln.quantize.options import (
    QuantizationOptions,
    has_trained_ranges,
    io_types,
    max_ram,
    normalization,
)
from tensorkiln.rewrite import ModulePass
from tensorkiln.transforms.notes import notes_of

if TYPE_CHECKING:
    from tensorkiln.backends.tflite.targeting import Targeting
    from tensorkiln.quantize.quantizer import Quantizer
    from tensorkiln.verify.quantized import Model
    from tensorkiln.verify.reference import Reference
    from tensorkiln.verify.verdict import Verdict


class Content:
    """Writes a file. Its weights are streamed, unless its bytes were already made to run it."""

    def __init__(self, file: TfliteFile) -> None:
        self.file, self._bytes = file, b""

    @staticmethod
    def of(output: Output | None) -> Content:
        assert output and isinstance(output.content, Content)
        return output.content

    def to_bytes(self) -> bytes:
        self._bytes = self._bytes or self.file.to_bytes()
        return self._bytes

    def __call__(self, out: IO[bytes]) -> None:
        if self._bytes:
            out.write(self._bytes)
        else:
            self.file.write(out)


class Tflite(Backend):
    keeps_float64 = False
    exports_float = True
    targeting: Targeting | None = None
    came_as_builtins = False

    def check_options(self) -> None:
        if self.options.strip and self.options.to == "mlir":
            raise UsageError("--strip does nothing to MLIR text; it is for the other formats")

    def adapt_interface(self, source: Module) -> None:
        self.came_as_builtins = self.options.pixels and "tfl" in source.dialects()
        if (target := self.options.target) is not None:
            from tensorkiln.backends.tflite.targeting import Targeting

            asked = self.options.quantizing
            mode = asked.get("quantize") or ("recipe" if asked.get("recipe") else None)
            self.targeting = Targeting(target, source, mode, self.options.fallback)
        if max_ram(self.options.quantizing):
            from tensorkiln.backends.tflite.memory import require_bounded

            require_bounded(source)

    def custom_ops(self, source: Module) -> list[ModulePass]:
        if not self.options.allow_custom_ops:
            return []
        from tensorkiln.backends.tflite.custom_ops import keep_as_custom_ops, raise_custom_ops

        passes: list[ModulePass] = [raise_custom_ops, keep_as_custom_ops]
        if source.dialects() & {"stablehlo", "chlo"}:
            from tensorkiln.frontends.stablehlo.legalize.prepare import expose_custom_calls

            passes.insert(0, expose_custom_calls)
        return passes

    def legalize(self, source: Module) -> list[ModulePass]:
        # A module that came as builtins passes through, whatever runtime it was made for.
        is_converted = source.dialects() - {"builtin", "func", "arith", "tfl"}
        return [refuse_leftovers, copy_empty_outputs] if is_converted else []

    def fit_to_device(self) -> list[ModulePass]:
        passes: list[ModulePass] = []
        if self.options.pixels and self.targeting and self.targeting.floats_as == "float32":
            from tensorkiln.transforms.interface.integer_pixels import dequantize_pixels

            passes.append(dequantize_pixels)
        if names := self.options.class_names:
            from tensorkiln.transforms.interface.metadata import add_class_names

            given = None if self.options.pixels else normalization(self.options.quantizing)
            passes.append(partial(add_class_names, names=names, normalization=given))
        if version := self.options.runtime_version:
            from tensorkiln.backends.tflite.devices.old_runtimes import fit_to_runtime

            passes.append(partial(fit_to_runtime, runtime_version=version))
        if self.targeting:
            passes.append(self.targeting.fit_to_device)
        return [*passes, verify_runtime_support]

    def export(self, module: Module) -> Output:
        if self.options.pixels:
            from tensorkiln.transforms.interface.integer_pixels import keep_pixels_integer

            keep_pixels_integer(module, exact=self.came_as_builtins and not self.is_quantizing)
        if self.targeting:
            self.targeting.order_ops(module, self.targeting.targets[0])
        options = self.options
        file = export_tflite(module, strip=options.strip, runtime_version=options.runtime_version)
        facts = file.size, file.op_counts, file.notes, file.min_runtime_version
        return Output(module, Content(file), *facts)

    def verify(
        self,
        reference: Reference,
        passes: Sequence[ModulePass],
        module: Module,
        output: Output | None,
    ) -> Verdict:
        from tensorkiln.backends.tflite.verify import verify_tflite

        content = Content.of(output)
        verdict = verify_tflite(reference, passes, module, content.file, content.to_bytes())
        if self.targeting and (half_ops := self.targeting.half_precision_ops(module)):
            from tensorkiln.backends.tflite.half_precision import verify_half_precision

            return verify_half_precision(verdict, reference, module, half_ops)
        return verdict

    def has_trained_ranges(self, module: Module) -> bool:
        return has_trained_ranges(module)

    def quantizer(self, module: Module, options: QuantizationOptions) -> Quantizer:
        from tensorkiln.backends.tflite.quantize import quantizer, releases
        from tensorkiln.quantize.methods import FITTED, method_named

        quantizer.refuse_integer_ops(module)
        targeting, version = self.targeting, self.options.runtime_version
        vetoes = [
            *([targeting.veto] if targeting else []),
            *([releases.older_runtime_veto(version)] if version else []),
            *(options.get("_vetoes") or ()),
        ]
        method = method_named(options.get("calibration_method") or FITTED)
        runs = targeting.may_introduce if targeting else lambda _: True
        on_cpu = not targeting or targeting.targets[0].name == "cpu"
        return quantizer.Quantizer(module, method, io_types(options), vetoes, None, runs, on_cpu)

    def load(self, module: Module, output: Output | None = None) -> Model:
        from tensorkiln.backends.tflite.runner import on_litert

        model = on_litert(module, Content.of(output).to_bytes() if output else None)
        if self.targeting and self.targeting.is_elsewhere:
            estimate = partial(self.targeting.estimated_seconds, module)
            model = model._replace(estimated_seconds=estimate)
        return model._replace(ram_bytes=partial(self._ram_bytes, output)) if output else model

    def _ram_bytes(self, output: Output) -> int:
        from tensorkiln.backends.tflite.memory import arena_of, peak_activations

        has_arena = self.targeting and not self.targeting.targets[0].has_host
        content = Content.of(output)
        return arena_of(content.to_bytes()) if has_arena else peak_activations(output.module)

    def _within_limits(self, output: Output) -> Output:
        """Raises unless the file meets --max-size and --max-ram, and notes its RAM."""
        goals = Goals.of(self.options.quantizing)
        advice = "--quantize auto searches for a precision that does."
        if ram := goals.require(output.size, partial(self._ram_bytes, output), advice):
            note = f"it needs {ram:,} bytes of RAM, of the {goals.ram:,} that --max-ram allows"
            return output._replace(notes=[*output.notes, note])
        return output

    def finish(self, output: Output, float_module: Module) -> Output:
        output = self._within_limits(
            output._replace(notes=[*notes_of(float_module), *output.notes])
        )
        if self.targeting:
            output = self.targeting.placed(output, Content.of(output).file)
        if self.options.class_names:
            from tensorkiln.transforms.interface.metadata import obstacles_to_mediapipe

            subgraphs = Content.of(output).file.subgraph_count
            for reason in obstacles_to_mediapipe(output.module, subgraphs):
                warn(f"the file does not suit MediaPipe's ImageClassifier: {reason}")
        if self.options.to == "mlir":
            from tensorkiln.text import print_module

            text = print_module(output.module, locations=True).encode()
            return output._replace(content=lambda out: out.write(text), size=len(text))
        return output


def refuse_leftovers(module: Module) -> None:
    """Raises if an op has no builtin, with the reason that its rule declined it."""
    from tensorkiln.transforms import legalize_tf
    from tensorkiln.transforms.composites import decompose
    from tensorkiln.transforms.unsupported import refuse_unsupported

    rules = [*legalize_tf.RULES, *decompose.RULES]
    if "stablehlo" in module.dialects():
        from tensorkiln.frontends.stablehlo import legalize as legalize_stablehlo

        rules += legalize_stablehlo.RULES
    refuse_unsupported(module, rules)
    verify_runtime_support(module)


BACKEND = Tflite
