"""Checks a quantized model against the float one.

Some noise is the price of quantizing, and is only reported. A model that has lost its answers
fails, with the cause and with a way out that has been tried.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, tee
from typing import Any, NamedTuple, Protocol

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.errors import VerificationError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Array, Module, Quantized, Value
from tensorkiln.runtime.litert import LiteRTRefusal
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.scores import COLLAPSED, GOOD, NOISY, USABLE, Pair, Score, score_outputs

Run = Callable[[str, Iterable[Arrays]], Iterator[Arrays]]  # A signature's key, and its samples.

CLEAR_GAIN, MIN_MISSES = 2, 4  # Clearly better: half the noise, or half the misses and 4 fewer.
HARMLESS_DROP = 2.0  # Points of top-1. Labels that show no more overrule a low agreement.
_ACCEPT = "To accept the loss, state a limit with --min-snr or --max-drop, or use --no-verify."


class Runner(Protocol):
    """One signature of a written file. It can be pickled, and so run by any worker."""

    file: bytes

    def __call__(self, samples: Iterable[Arrays]) -> list[Arrays]: ...
    def prepared(self, sample: Arrays) -> Callable[[], object]: ...


class Model(NamedTuple):
    """A module that runs. A back end whose runtime is at hand gives the optional parts."""

    module: Module
    run: Run
    runner: Callable[[str], Runner] | None = None
    try_other_kernels: Callable[[str, Iterable[Arrays]], None] = lambda key, samples: None
    noisiest_layers: Callable[..., list[dict[str, Any]]] = lambda plain, module, samples: []
    ram_bytes: Callable[[], int] | None = None
    estimated_seconds: Callable[[], float] | None = None  # Of a call, on a device that is not here.


def on_evaluator(module: Module) -> Model:
    return Model(module, lambda key, samples: map(partial(Evaluator(module), key=key), samples))


class Evidence(NamedTuple):
    """The samples of one signature. Both kinds are read once for each model that is tried."""

    unseen: Iterable[Arrays]
    size: int
    origin: str  # "evaluation", "held-out", "calibration" or "seeded".
    fitted: Sequence[Arrays] = ()


class Limits(NamedTuple):
    """The user's limits. `accuracy` scores the first signature's answers on its labels."""

    min_snr: float | None = None
    max_drop: float | None = None
    accuracy: Callable[[Sequence[Pair]], dict[str, Any]] | None = None
    # Whether outputs that none of the user's limits covers are judged too.
    has_defaults: bool = True


class Alternative(NamedTuple):
    """Other flags to quantize with. `build` gives None if they do not apply after all."""

    flags: str
    build: Callable[[], Model | None]
    changes_only_io: bool = False


class _Trial(NamedTuple):
    scores: list[Score]
    evaluation: dict[str, Any] | None
    failures: list[str]
    doubts: dict[Score, str]  # Usable, but not good.
    remarks: list[str]


class Judge:
    def __init__(self, plain: Model, evidence: Mapping[str, Evidence], limits: Limits) -> None:
        self._plain, self._evidence, self._limits = plain, dict(evidence), limits

    def __call__(self, model: Model, alternatives: Sequence[Alternative] = ()) -> dict[str, Any]:
        """Returns the report's facts on `model`, or raises `VerificationError`."""
        unmeasured = self._drop_unrunnable()
        try:
            for key, evidence in self._evidence.items():
                model.try_other_kernels(key, evidence.unseen)
            trial = self._try(model.run)
        except LiteRTRefusal as refusal:
            raise VerificationError(
                f"the quantized model does not run. {refusal}\n"
                "Nothing was written. A --recipe can leave that layer in float32."
            ) from refusal
        samples = {key: evidence.unseen for key, evidence in self._evidence.items()}
        layers = model.noisiest_layers(self._plain.module, model.module, samples)
        if trial.failures or trial.doubts:
            self._refuse_if_lost(model, trial, layers, alternatives)
        first = next(iter(self._evidence.values()), Evidence((), 0, "seeded"))
        origin = {"origin": first.origin, "seeded": first.origin == "seeded"}
        return {
            "outputs": [score.figures() for score in trial.scores],
            "worst_layers": layers,
            "measured_on": {"samples": first.size, **origin},
            "evaluation": trial.evaluation,
            "warnings": [*unmeasured, *trial.doubts.values(), *trial.remarks],
        }

    def _drop_unrunnable(self) -> list[str]:
        """Leaves out the signatures that not even the float model can run here."""
        warnings = []
        for key, evidence in list(self._evidence.items()):
            try:
                next(self._plain.run(key, evidence.unseen), None)
            except (LiteRTRefusal, NoSemantics) as gap:
                if self._limits.min_snr is not None or evidence.origin == "evaluation":
                    raise VerificationError(f"it cannot be scored as asked: {gap}") from gap
                warnings.append(f"the error of '{key}' was not measured: {gap}")
                del self._evidence[key]
        return warnings

    def _try(self, run: Run) -> _Trial:
        limits, trial = self._limits, _Trial([], None, [], {}, [])
        for key, evidence in self._evidence.items():
            pairs: Iterable[Pair] = self._pairs(run, key)
            is_settled = False
            if limits.accuracy and evidence.origin == "evaluation":
                found = limits.accuracy(pairs := list(pairs))
                trial = trial._replace(evaluation=found)
                drop, limit = round(found["float_score"] - found["score"], 9), limits.max_drop
                is_settled = limit is not None or (
                    found["metric"] == "top-1" and drop <= HARMLESS_DROP
                )
                if limit is not None and drop > limit:
                    trial.failures.append(
                        f"{found['metric']} falls from {found['float_score']:.2f} to "
                        f"{found['score']:.2f}, which is more than --max-drop {limit:g}"
                    )
            for score in self._scores(key, pairs):
                trial.scores.append(score)
                if limits.min_snr is not None and score.is_real:
                    if finding := score.below(limits.min_snr):
                        trial.failures.append(f"{finding}, under --min-snr {limits.min_snr:g}")
                elif limits.has_defaults and not is_settled:
                    self._apply_defaults(score, evidence.origin == "seeded", trial)
        return trial

    def _apply_defaults(self, score: Score, is_seeded: bool, trial: _Trial) -> None:
        if is_seeded:  # Choices on random inputs mean nothing, so only collapse shows.
            lost, doubt = (score.is_real and score.below(x) for x in (COLLAPSED, NOISY))
        else:
            lost, doubt = score.shortfall(USABLE), score.shortfall(GOOD, errors=0)
        if (finding := lost or doubt) and score.is_erratic:
            trial.remarks.append(f"{finding}, perhaps only because it is random or sorted by score")
        elif lost:
            trial.failures.append(f"quantization collapsed: {lost}")
        elif doubt:
            trial.doubts[score] = doubt

    def _pairs(self, run: Run, key: str) -> Iterator[Pair]:
        evidence = self._evidence[key]
        ours, theirs = tee(chain(evidence.unseen, evidence.fitted))
        return zip(run(key, ours), self._plain.run(key, theirs))

    def _scores(self, key: str, pairs: Iterable[Pair]) -> list[Score]:
        evidence, signature = self._evidence[key], signature_of(self._plain.module, key)
        return score_outputs(signature, pairs, evidence.size, evidence.origin != "seeded")

    def _refuse_if_lost(
        self,
        model: Model,
        trial: _Trial,
        layers: list[dict[str, Any]],
        alternatives: Sequence[Alternative],
    ) -> None:
        """Fails on a lost output, and on a doubtful one that float inputs or outputs would mend."""
        causes = list(self._coarse_ends(model))
        way_out = "Convert it without --quantize"
        for flags, build, changes_only_io in alternatives:
            if not (trial.failures or causes or changes_only_io):
                return
            if (other := build()) is None:
                continue
            retrial = self._try(other.run)
            if changes_only_io and not causes and _is_clearly_better(retrial, trial):
                causes.append("Integer inputs and outputs force the ops beside them into integers")
            if not (retrial.failures or retrial.doubts):
                way_out = f"With {flags} it keeps its answers on the same samples"
                break
        if not (trial.failures or causes):
            return
        if not causes and layers:
            blamed = ", ".join(f"'{layer['name']}' ({layer['op']})" for layer in layers[:3])
            causes.append(f"The most noise comes from {blamed}, which a --recipe can widen")
        findings = trial.failures or [f"quantization collapsed: {x}" for x in trial.doubts.values()]
        is_stated = self._limits.min_snr is not None or self._limits.max_drop is not None
        raise VerificationError(
            ". ".join(["\n".join(findings), *causes])
            + f".\nNothing was written. {way_out}. {'Or allow more.' if is_stated else _ACCEPT}"
        )

    def _coarse_ends(self, model: Model) -> Iterator[str]:
        """Names each integer input or output whose rounding alone spoils the float model."""
        for key in self._evidence:
            stored = signature_of(model.module, key)
            for name, element in _quantized(stored.inputs).items():
                run = partial(self._run_on_rounded, {name: element})
                if any(map(_is_spoiled, self._scores(key, self._pairs(run, key)))):
                    yield _too_coarse("input", name, element)
            if elements := _quantized(stored.outputs):
                evidence = self._evidence[key]
                rights = self._plain.run(key, chain(evidence.unseen, evidence.fitted))
                scores = self._scores(key, ((_rounded(x, elements), x) for x in rights))
                for name in dict.fromkeys(score.output for score in scores if _is_spoiled(score)):
                    yield _too_coarse("output", name, elements[name])

    def _run_on_rounded(
        self, elements: Mapping[str, Quantized], key: str, samples: Iterable[Arrays]
    ) -> Iterator[Arrays]:
        return self._plain.run(key, (_rounded(sample, elements) for sample in samples))


def _is_spoiled(score: Score) -> bool:
    return bool(score.shortfall(GOOD)) and not score.is_erratic


def _is_clearly_better(retrial: _Trial, trial: _Trial) -> bool:
    if trial.failures:
        return not retrial.failures
    for ours, theirs in zip(trial.scores, retrial.scores):
        if ours not in trial.doubts:
            continue
        if not ours.is_choice:
            more, less = (score.noise_shares().mean(0).max() for score in (ours, theirs))
        else:
            more, less = (sum(x.misses for x in score.tallies) for score in (ours, theirs))
            if more - less < MIN_MISSES:
                continue
        if more >= CLEAR_GAIN * less:
            return True
    return False


def _quantized(values: Mapping[str, Value]) -> dict[str, Quantized]:
    return {name: element for name, x in values.items() if (element := tfl.quantized_element(x))}


def _rounded(arrays: Arrays, elements: Mapping[str, Quantized]) -> Arrays:
    def through(element: Quantized, array: Array) -> Array:
        return element.dequantize(element.quantize(array))

    return arrays | {name: through(element, arrays[name]) for name, element in elements.items()}


def _too_coarse(side: str, name: str, element: Quantized) -> str:
    return (
        f"The integer {side} '{name}' has one scale for all its values, {float(element.scales):.3g}"
        ", and rounding to that alone loses the answers"
    )
