"""From `--eval`, `--labels` and the limits to a judge of the converted model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from tensorkiln.dialects.func import Signature, signature_of, signatures
from tensorkiln.errors import DataError, UsageError, warn
from tensorkiln.evaluate import Evaluator
from tensorkiln.formats.labels import class_numbers, read_labels
from tensorkiln.formats.samples import Samples
from tensorkiln.ir import Array, Module
from tensorkiln.quantize.budget import MaxDrop
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import NEEDS_LABELS, QuantizationOptions, preprocessing
from tensorkiln.quantize.parallel import progress
from tensorkiln.quantize.units import check_units
from tensorkiln.runtime.values import Arrays, Engine, run_real, slots
from tensorkiln.verify.quantized import Evidence, Judge, Limits, Model
from tensorkiln.verify.reference import Reference
from tensorkiln.verify.scores import Pair

BySignature = Mapping[str, Sequence[Arrays]]

DEFAULT_MAX_DROP = 1.0  # Of `auto`. Other modes have a limit only if one is given.
MEASURED_SAMPLES = 64  # For the modes that read samples only to measure their error.


class Evaluation:
    """The user's test set, which is for the model's first signature."""

    def __init__(self, options: QuantizationOptions, signature: Signature) -> None:
        self.options, self.signature = options, signature
        if options.get("max_drop") is not None and not self.is_labelled:
            raise UsageError(f"--max-drop {NEEDS_LABELS}")

    @property
    def is_labelled(self) -> bool:
        return self.options.get("metric") is not None or self._labels is not None

    @cached_property
    def samples(self) -> Samples | list[Arrays] | None:
        """Returns the samples, in a form that can be read again and again."""
        if (data := self.options.get("eval")) is None:
            return None
        samples = Samples(data, slots(self.signature), preprocessing(self.options))
        if samples.count is not None:
            return samples
        return [{name: x.copy() for name, x in sample.items()} for sample in samples]

    @property
    def count(self) -> int:
        samples = self.samples or []
        return (samples.count or 0) if isinstance(samples, Samples) else len(samples)

    @cached_property
    def _labels(self) -> Array | None:
        """Returns `--labels`, or else those that come with the samples, if they suit the model."""
        options, samples = self.options, self.samples
        files = samples.files if isinstance(samples, Samples) else []
        has_metric, classes = options.get("metric") is not None, _class_count(self.signature)
        names = options.get("_class_names") or ()
        if (given := options.get("labels")) is not None:
            labels = read_labels(given, files)
            return labels if has_metric and not names else class_numbers(labels, names, classes)
        if not isinstance(samples, Samples) or (own := samples.labels()) is None:
            return None
        if has_metric:
            return class_numbers(own, names or samples.class_names, None) if files else own
        try:
            return _as_classes(own, names, samples.class_names, self.signature)
        except DataError as misfit:
            if options.get("max_drop") is not None:
                raise DataError(f"{samples.origin}: {misfit}") from None
            warn(f"{samples.origin}: its labels are not used, since {misfit}")
            return None

    def calibration_facts(self, feed: Feed, kept: BySignature) -> dict[str, Any]:
        """Returns the report's `inputs`, once the samples are known to suit --eval's."""
        self._check_units(kept)
        return {"inputs": {key: feed.ranges[key] for key in kept}}

    def _check_units(self, calibration: BySignature) -> None:
        if self.samples is not None and (kept := calibration.get(self.signature.key)):
            stride = max(self.count // MEASURED_SAMPLES, 1)
            check_units(kept, list(islice(self.samples, 0, None, stride)))

    def budget(self, rights: Sequence[Arrays]) -> MaxDrop:
        """Returns the accuracy budget, given the float model's answers."""
        drop = self.options.get("max_drop")
        limit = DEFAULT_MAX_DROP if drop is None else drop
        return MaxDrop(rights, limit, self._labels, self.options.get("metric"))

    def accuracy(self, pairs: Sequence[Pair]) -> dict[str, Any]:
        budget = self.budget([right for _, right in pairs])
        return {
            "metric": budget.name,
            "score": budget.score_of([got for got, _ in pairs]),
            "float_score": budget.float_score,
            "samples": budget.count,
        }

    def judge(
        self,
        plain: Model,
        feed: Feed | None,
        fitted: BySignature,
        held_out: BySignature,
        seeded: Callable[[], BySignature],
        verify: bool,
    ) -> Judge | None:
        """Returns a judge with the best samples that there are, or None if nothing is asked.

        Without `verify`, only --eval and the stated limits are heeded.
        """
        min_snr, max_drop = self.options.get("min_snr"), self.options.get("max_drop")
        is_auto = self.options.get("quantize") == "auto"
        if is_auto and self.is_labelled and max_drop is None and min_snr is None:
            max_drop = DEFAULT_MAX_DROP
        outputs = (x for each in signatures(plain.module) for x in each.outputs.values())
        if min_snr is not None and all(x.element.is_integer for x in outputs):
            raise UsageError("--min-snr is for float outputs; for classes, use --max-drop")
        evidence = {}
        for signature in signatures(plain.module):
            key = signature.key
            if key == self.signature.key and self.samples is not None:
                evidence[key] = Evidence(_Shown(self.samples, self.count), self.count, "evaluation")
            elif not verify and min_snr is None:
                continue
            elif unseen := held_out.get(key):
                evidence[key] = Evidence(unseen, len(unseen), "held-out", fitted[key])
            elif feed is not None and (key in fitted or not fitted):
                given = fitted.get(key) or feed.peek(signature, MEASURED_SAMPLES)
                evidence[key] = Evidence(given, len(given), "calibration")
            elif feed is None and (drawn := seeded().get(key)):
                evidence[key] = Evidence(drawn, len(drawn), "seeded")
        accuracy = self.accuracy if self.is_labelled else None
        limits = Limits(min_snr, max_drop, accuracy, has_defaults=verify)
        return Judge(plain, evidence, limits) if evidence or verify else None


def _class_count(signature: Signature) -> int | None:
    """Returns how many classes a model's scores tell apart. One score tells two."""
    first, *others = signature.outputs.values()
    if others or first.element.is_integer or (shape := first.tensor.shape) is None:
        return None
    return 2 if shape[-1:] in ((), (1,)) or shape == (None,) else shape[-1]


def _as_classes(
    labels: Array, names: Sequence[str], folders: Sequence[str], signature: Signature
) -> Array:
    """Returns labels that nobody asked for, or raises if they may be meant for another task."""
    first, *others = signature.outputs.values()
    classes = _class_count(signature)
    if others or math.prod(size or 1 for size in first.tensor.shape or ()) > (classes or 1):
        raise DataError("the model does not give one class for a sample")
    if folders and not names and classes not in (None, len(folders)):
        raise DataError(
            f"it has {len(folders)} subfolders, but the model {classes} classes; "
            "--class-names would tell which they are"
        )
    numbers = class_numbers(labels, names or folders, classes)
    is_whole = numbers.size and numbers.dtype.kind in "iubf" and not np.any(numbers % 1)
    if not is_whole or numbers.min() < 0 or numbers.max() >= (classes or math.inf):
        raise DataError("they are not all classes of the model's, counted from 0")
    is_one_each = numbers is labels and numbers.size == len(numbers)
    if is_one_each and 2 * (int(numbers.max()) + 1) < (classes or 0):
        raise DataError(f"they are few of {classes} classes; if that is so, give them as --labels")
    return numbers


class _Shown:
    """Samples that show progress each time that they are read."""

    def __init__(self, samples: Iterable[Arrays], count: int) -> None:
        self._samples, self._count = samples, count

    def __iter__(self) -> Iterator[Arrays]:
        yield from progress("evaluating", self._count, self._samples)


def score_float(
    source: Module,
    engine: Callable[[], Engine] | None,
    converted: Model,
    options: QuantizationOptions,
    feed: Feed | None,
    reference: Callable[[], Reference],
) -> dict[str, Any]:
    """Returns the report's `evaluation` of a model that was not quantized, against its source."""
    evaluation = Evaluation(options, signatures(converted.module)[0])
    model = Model(converted.module, converted.run)

    def as_written(key: str, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        running = engine() if engine else Evaluator(source)
        return map(partial(run_real, running, signature_of(source, key)), samples)

    # The source runs on the evaluator, which is slow. Labels alone have no need of it.
    has_limit = any(options.get(name) is not None for name in ("min_snr", "max_drop"))
    is_alone = evaluation.is_labelled and not has_limit
    plain = model if is_alone else Model(source, as_written)
    judge = evaluation.judge(plain, feed, {}, {}, lambda: reference().inputs_by_key(), False)
    assert judge is not None
    facts = judge(model)
    if is_alone:
        return dict(facts["evaluation"], float_score=None)
    measured = {name: facts[name] for name in ("outputs", "measured_on", "warnings")}
    return measured | (facts["evaluation"] or {})
