"""`--to litertlm`, and a decoder's `--to tflite`, which is the graph without the container."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from tensorkiln.backends.backend import Backend, Output
from tensorkiln.backends.litertlm.cache import add_kv_cache
from tensorkiln.backends.litertlm.layers import legalize_layers, with_constants
from tensorkiln.backends.litertlm.template import for_litert_lm
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import nn
from tensorkiln.dialects.decoder import decoder_facts
from tensorkiln.dialects.func import default_signature
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.formats.litertlm import Layout
from tensorkiln.formats.samples import Data
from tensorkiln.formats.spill import Spill
from tensorkiln.ir import Module, const
from tensorkiln.quantize.decoder.passages import HELD_OUT, Passages
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import QuantizationOptions, max_size
from tensorkiln.rewrite import ModulePass
from tensorkiln.runtime.chat.engines import LOGITS, TOKENS, EvaluatedEngine
from tensorkiln.runtime.values import Arrays, Engine
from tensorkiln.transforms.notes import add_note, notes_of
from tensorkiln.verify import decoder
from tensorkiln.verify.quantized import Model
from tensorkiln.verify.reference import Reference
from tensorkiln.verify.verdict import Verdict

if TYPE_CHECKING:
    from tensorkiln.quantize.driver import Driver
    from tensorkiln.quantize.quantizer import Quantizer
    from tensorkiln.runtime.chat.litert import LiteRTEngine

DEFAULT_CONTEXT, MIN_CONTEXT = 2048, 16
OTHER_MODELS_OPTIONS = (
    *("calibration_method", "io_type", "tokenizer", "executor", "scheduler"),
    *("labels", "metric", "max_drop", "min_snr", "prefer", "max_ram"),
)


class LiteRtLm(Backend):
    keeps_float64 = False
    _reference: Reference | None = None

    def check_options(self) -> None:
        options, asked = self.options, self.options.quantizing
        refused = {
            "target": options.target,
            "runtime_version": options.runtime_version,
            "allow_custom_ops": options.allow_custom_ops or None,
            **{name: asked.get(name) for name in OTHER_MODELS_OPTIONS},
        }
        for name, given in refused.items():
            if given is not None:
                raise UsageError(f"--{name.replace('_', '-')} is not for language models")
        if asked.get("eval") is not None and not self.is_quantizing:
            raise UsageError(
                "--eval scores a language model against its float form; add --quantize"
            )

    def adapt_interface(self, source: Module) -> None:
        if (facts := decoder_facts(source)) is None:
            raise UsageError("--to litertlm takes a text decoder's Hugging Face folder or name")
        if default_signature(source).inputs[TOKENS].shape != (None, None):
            raise UsageError("--input is not for language models; --context sets their length")
        self._source, self._facts = source.clone(), facts
        self._context = context = self.options.context or min(DEFAULT_CONTEXT, facts.max_context)
        if self.options.context == 0 or not MIN_CONTEXT <= context <= facts.max_context:
            limits = f"{MIN_CONTEXT} to {facts.max_context:,}"
            raise UsageError(f"--context must be from {limits} for this model")
        if all(context % n for n in range(2, math.isqrt(context) + 1)):
            self._context += 1 if context < facts.max_context else -1
            add_note(source, f"the context is {self._context}: LiteRT-LM replaces a prime length")

    def feed(self, source: Module, calibration: Data | None) -> Feed | None:
        vocabulary = default_signature(source).outputs[LOGITS].dim(-1)
        passages = Passages(self._facts.tokenizer, vocabulary, self._context)
        self._built_in, feed = passages.built_in(), None
        self._unseen = decoder.Text(self._built_in[None], "built-in")
        if calibration is not None:
            if not self.is_quantizing:
                raise UsageError("for a language model, --calibration needs --quantize")
            fitted, held_out = passages.calibration(calibration)
            feed = Feed([{TOKENS: passage[None]} for passage in fitted], source)
            self._unseen = decoder.Text(held_out, "held-out")
        if (text := self.options.quantizing.get("eval")) is not None:
            self._unseen = decoder.Text(passages.spread(text, 2 * HELD_OUT), "evaluation")
        return feed

    def prepare(self, source: Module) -> list[ModulePass]:
        return [partial(add_kv_cache, context=self._context), legalize_layers]

    def supports(self, op: nn.NnOp) -> bool:
        return isinstance(op, nn.Parameter) or super().supports(op)

    def export(self, module: Module) -> Output:
        if any(isinstance(op, nn.Parameter) for op in module.walk()):
            spill = Spill()
            module = with_constants(module, lambda op: const(spill.keep(op.compute())))
        file = export_tflite(module, strip=self.options.strip)
        return Output(module, file.write, file.size, file.op_counts, (), file.min_runtime_version)

    def reference(
        self, source: Module, samples: Sequence[Arrays], engine: Callable[[], Engine] | None
    ) -> Reference:
        self._reference = decoder.DecoderReference(source, [{TOKENS: self._built_in[None]}])
        return self._reference

    def verify(
        self,
        reference: Reference,
        passes: Sequence[ModulePass],
        module: Module,
        output: Output | None,
    ) -> Verdict:
        """Runs a float file on LiteRT. One that is yet to be quantized runs on the evaluator."""
        if not reference.calls:
            return Verdict(unchecked=tuple(reference.unchecked))
        if output is None:
            return decoder.verify_cached(reference.calls[0], EvaluatedEngine(module))
        with closing(_on_litert(output)) as engine:
            return decoder.verify_cached(reference.calls[0], engine)

    def quantizer(self, module: Module, options: QuantizationOptions) -> Quantizer:
        from tensorkiln.backends.litertlm.quantizer import DecoderQuantizer

        return DecoderQuantizer(self._source, module, lambda x: self.export(x).size + self._offset)

    def driver(self, module: Module, feed: Feed | None) -> Driver:
        from tensorkiln.quantize.decoder.driver import DecoderDriver

        asked = self.options.quantizing
        return DecoderDriver(
            self._source,
            asked,
            feed,
            lambda _, given: self.quantizer(module, given),
            self.load,
            self._unseen,
        )

    def load(self, module: Module, output: Output | None = None) -> Model:
        """Returns the file on LiteRT, or else the source. Both give only the scored logits."""

        def uncached(_: str, samples: Iterable[Arrays]) -> Iterator[Arrays]:
            calls = self._reference.calls if self._reference else ()
            for sample in samples:
                known = (
                    x.outputs for x in calls if np.array_equal(x.inputs[TOKENS], sample[TOKENS])
                )
                logits = (next(known, None) or Evaluator(self._source)(sample))[LOGITS]
                yield {LOGITS: logits[0, decoder.first_scored(sample[TOKENS]) :]}

        def cached(_: str, samples: Iterable[Arrays]) -> Iterator[Arrays]:
            assert output
            with closing(_on_litert(output)) as engine:
                for sample in samples:
                    yield {LOGITS: np.stack([*decoder.prefill_and_decode(engine, sample[TOKENS])])}

        return Model(module, cached if output else uncached)

    def finish(self, output: Output, float_module: Module) -> Output:
        model, size = output.content, output.size
        output = output._replace(notes=notes_of(float_module), size=size + self._offset)
        limit = max_size(self.options.quantizing)
        if limit and output.size > limit:
            raise ModelError(
                f"the file would take {output.size:,} bytes, which is over --max-size {limit:,}. "
                "--quantize auto meets a size"
            )
        if self.options.to != "litertlm":
            return output
        assert callable(model)
        return output._replace(content=lambda file: self._layout.write(file, size, model))

    @cached_property
    def _layout(self) -> Layout:
        tokenizer, template, stop_tokens, _ = self._facts
        return Layout(tokenizer, for_litert_lm(template), stop_tokens, self._context)

    @property
    def _offset(self) -> int:
        return self._layout.model_offset if self.options.to == "litertlm" else 0


def _on_litert(output: Output) -> LiteRTEngine:
    from tensorkiln.runtime.chat.litert import LiteRTEngine

    assert callable(output.content)
    return LiteRTEngine(output.content)


BACKEND = LiteRtLm
