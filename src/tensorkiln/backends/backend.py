"""What `pipeline.py` asks of a back end, in the order that it asks."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple

from tensorkiln.errors import UsageError
from tensorkiln.formats.samples import Data
from tensorkiln.ir import Module
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import (
    QuantizationOptions,
    asks_for_quantization,
    io_types,
    preprocessing,
)
from tensorkiln.rewrite import ModulePass, Rule
from tensorkiln.runtime.values import Arrays, Engine

if TYPE_CHECKING:
    from tensorkiln.dialects.nn import NnOp
    from tensorkiln.quantize.driver import Driver
    from tensorkiln.quantize.quantizer import Quantizer
    from tensorkiln.verify.quantized import Model
    from tensorkiln.verify.reference import Reference
    from tensorkiln.verify.verdict import Verdict

TargetNames = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Options(NamedTuple):
    """The options of `convert` that decide what is made of a source."""

    to: str = "tflite"
    user_rules: Sequence[Rule] = ()
    quantizing: QuantizationOptions = {}  # noqa: RUF012
    target: TargetNames | None = None
    fallback: bool = True
    runtime_version: str | None = None
    allow_custom_ops: bool = False
    strip: bool = False
    verify: bool = True
    channels_last: bool = False
    pixels: bool = False
    class_names: Sequence[str] = ()
    context: int | None = None


class Folder(NamedTuple):
    files: Mapping[str, bytes]  # Each ends in a seal, so that a later conversion may replace it.


class Output(NamedTuple):
    """An exported module, and what the report says of it."""

    module: Module
    content: Callable[[IO[bytes]], Any] | Folder  # A function that writes the file, or a folder.
    size: int
    op_counts: Mapping[str, int]
    notes: Sequence[str] = ()
    min_runtime_version: str | None = None
    placement: dict[str, Any] | None = None
    runtime_metadata: Callable[[], bytes] | None = None


class Backend:
    """One conversion's back end. A subclass overrides the stages in which its format differs.

    By default it takes optimized tfl ops beside any that have no builtin, as the native runtime
    does, and checks a file by reading it back and evaluating it.
    """

    keeps_float64 = True

    def __init__(self, options: Options) -> None:
        self.options, self.is_quantizing = options, asks_for_quantization(options.quantizing)
        self.check_options()

    def check_options(self) -> None:
        """Raises if an option would be ignored."""
        options = self.options
        for flag, given in {
            f"--target {options.target}": options.target is not None,
            "--runtime-version": options.runtime_version,
            "--io-type": io_types(options.quantizing),
            "--allow-custom-ops": options.allow_custom_ops,
            "--class-names": options.class_names,
            "--max-size": options.quantizing.get("max_size"),
            "--max-ram": options.quantizing.get("max_ram"),
        }.items():
            if given:
                raise UsageError(f"{flag} is for .tflite files, not for --to {options.to}")

    def adapt_interface(self, source: Module) -> None:
        """Changes the source's inputs and outputs to those that the file must have."""

    def feed(self, source: Module, calibration: Data | None) -> Feed | None:
        """Returns the user's samples, as the source's inputs."""
        steps = preprocessing(self.options.quantizing)
        return None if calibration is None else Feed(calibration, source, steps)

    def dialect(self, source: Module) -> Literal["tf", "stablehlo", "tfl"]:
        """Returns the dialect in which `legalize` takes the module from the shared stages."""
        return "tfl"

    def prepare(self, source: Module) -> list[ModulePass]:
        """Returns the passes that run before all others."""
        return []

    def supports(self, op: NnOp) -> bool:
        """Returns whether `op` stays whole. The others are decomposed."""
        from tensorkiln.transforms.legalize_tf.nn_builtins import has_builtin

        return has_builtin(op, runtime_version=self.options.runtime_version or "")

    def custom_ops(self, source: Module) -> list[ModulePass]:
        """Returns the passes that claim ops without a builtin, before the optimizer runs."""
        return []

    def legalize(self, source: Module) -> list[ModulePass]:
        """Returns the passes from `dialect` to what is exported or quantized."""
        return []

    def fit_to_device(self) -> list[ModulePass]:
        """Returns the exact rewrites that a device or an older runtime needs."""
        return []

    @property
    def exports_float(self) -> bool:
        """Returns whether the legalized module can be exported as it is, and verified as a file."""
        return not self.is_quantizing

    def export(self, module: Module) -> Output:
        raise NotImplementedError

    def read_back(self, output: Output) -> Module:
        raise NotImplementedError

    def reference(
        self, source: Module, samples: Sequence[Arrays], engine: Callable[[], Engine] | None
    ) -> Reference:
        """Returns the source's own answers, on `samples` or on inputs that it makes up."""
        from tensorkiln.verify.reference import Reference

        return Reference(source, samples, engine)

    def verify(
        self,
        reference: Reference,
        passes: Sequence[ModulePass],
        module: Module,
        output: Output | None,
    ) -> Verdict:
        """Compares `output`, or `module` if it is not exported, with the source's answers."""
        from tensorkiln.verify.evaluated import verify_evaluated

        return verify_evaluated(
            reference, passes, lambda: self.read_back(output) if output else module
        )

    def has_trained_ranges(self, module: Module) -> bool:
        """Returns whether the model asks for integers by itself, without --quantize."""
        return False

    def quantizer(self, module: Module, options: QuantizationOptions) -> Quantizer:
        """Returns the format's quantized forms, for a copy of `module`."""
        raise NotImplementedError

    def driver(self, module: Module, feed: Feed | None) -> Driver:
        """Returns what quantizes `module` with those forms, and judges the result."""
        from tensorkiln.quantize.driver import Driver

        def load(each: Module) -> Model:
            return self.load(each, self.export(each))

        return Driver(module, self.options.quantizing, feed, self.quantizer, load)

    def load(self, module: Module, output: Output | None = None) -> Model:
        """Returns `module`, or the `output` exported from it, ready to run on samples."""
        from tensorkiln.verify.quantized import on_evaluator

        return on_evaluator(self.read_back(output) if output else module)

    def finish(self, output: Output, float_module: Module) -> Output:
        """Returns the judged `output` as it is written: with its placement, metadata or wrapper."""
        return output
