"""The steps of quantization in which a text decoder differs: its samples, its search, its score."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import UsageError, VerificationError
from tensorkiln.ir import Module
from tensorkiln.quantize.driver import Driver
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import QuantizationOptions, max_size
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.verify.decoder import Text, score_text
from tensorkiln.verify.quantized import Model
from tensorkiln.verify.reference import Reference

NOISY, COLLAPSED = 0.5, 3.0  # In nats. Plain 4-bit rounding costs a small model about 0.3.


class DecoderDriver(Driver):
    """`unseen` is the text that judges the result."""

    def __init__(
        self,
        plain: Module,
        options: QuantizationOptions,
        feed: Feed | None,
        forms: Callable[[Module, QuantizationOptions], Quantizer],
        load: Callable[[Module], Model],
        unseen: Text,
    ) -> None:
        super().__init__(plain, options, feed, forms, load)
        self.unseen = unseen

    def _require(self, mode: str, asked: str) -> None:
        if mode not in self.quantizer.modes:
            raise UsageError(f"{asked} is not for language models; use dynamic, int4 or auto")

    def _calibrate(self) -> None:
        if self.feed is not None:
            self.quantizer.calibrate(
                {DEFAULT_SIGNATURE: self.feed.stream(self.evaluation.signature)}
            )

    def _choose(self) -> Quantization:
        quantizer = self.quantizer
        if self.mode == "auto":
            limit = max_size(self.options)
            if not (limit and self.feed):
                raise UsageError("for a language model, auto needs --max-size and --calibration")
            self.recipe = quantizer.recipe_within(limit)
        result = quantizer.build(self.recipe)
        if self.feed:
            used = {"samples": quantizer.sample_count, "steps": quantizer.refinements}
            self.facts["calibration"] = {"method": self.method, **used, "inputs": {}}
        return result

    def judge(self, plain: Model, quantized: Model, reference: Reference | None) -> None:
        if reference is None and self.options.get("eval") is None:
            return
        found: dict[str, Any] = score_text(plain, quantized, self.unseen)
        self.facts["divergence"] = found
        finding = f"the KL divergence from the float model is {found['kl']:.2f} nats"
        advice = "--quantize dynamic, or --calibration text like the model's prompts, loses less"
        if reference and not found["kl"] < COLLAPSED:
            raise VerificationError(
                f"quantization collapsed: {finding}.\nNothing was written. {advice}; "
                "--no-verify writes it anyway."
            )
        if not found["kl"] < NOISY:
            self.facts["warnings"].append(f"{finding}, which readers will notice; {advice}")
