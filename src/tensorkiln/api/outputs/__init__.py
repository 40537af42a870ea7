"""A file for each format that `convert` writes. Each has `produce(job) -> Output`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from tensorkiln.api.source import Source
from tensorkiln.ir import Module
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import QuantizationOptions, asks_for_scores
from tensorkiln.rewrite import Rule

if TYPE_CHECKING:
    from tensorkiln.backends.tflite.targeting import Targeting
    from tensorkiln.verify.reference import Reference
    from tensorkiln.verify.verdict import Verdict

SAMPLES_VERIFIED = 2


class Job(NamedTuple):
    """A source, and the options of `convert` that concern what is made of it."""

    source: Source
    to: str
    feed: Feed | None
    quantizing: QuantizationOptions
    user_rules: Sequence[Rule]
    verify: bool
    strip: bool
    runtime_version: str | None
    allow_custom_ops: bool
    targeting: Targeting | None
    device: str  # Of a server: it decides which of TensorFlow's kernels may be fused.

    def module(self) -> Module:
        """The source's graph, to rewrite."""
        is_run_later = self.verify or asks_for_scores(self.quantizing)
        return self.source.module.clone() if is_run_later else self.source.module

    def reference(self) -> Reference:
        """Ask before calibrating, which may use up the samples."""
        samples = self.feed.peek(self.source.signature(), SAMPLES_VERIFIED) if self.feed else []
        return self.source.reference(samples)


class Folder(NamedTuple):
    files: Mapping[str, bytes]  # Each ends in a seal, so that a later conversion may replace it.


class Output(NamedTuple):
    module: Module
    content: Callable[[IO[bytes]], Any] | Folder  # What writes the file, or else a folder.
    size: int
    op_counts: Mapping[str, int]
    notes: Sequence[str] = ()
    min_runtime_version: str | None = None
    quantization: dict[str, Any] | None = None
    verdict: Verdict | None = None
    plain: Module | None = None  # What `module` was quantized from.
    placement: dict[str, Any] | None = None
    runtime_metadata: Callable[[], bytes] | None = None
