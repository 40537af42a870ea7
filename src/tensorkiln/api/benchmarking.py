"""`bench`: how long a call takes on each engine, and where the native engine spends it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.api.engines import executor_for
from tensorkiln.api.loading import LoadedModel, load
from tensorkiln.api.source import Model, Source
from tensorkiln.errors import DataError, ModelError, reports_bugs
from tensorkiln.report import Report, timing
from tensorkiln.runtime import native
from tensorkiln.runtime.profile import Profile
from tensorkiln.runtime.values import Arrays, to_stored
from tensorkiln.verify.probes import guesses

T = TypeVar("T")

SECONDS = 1.0  # For each engine, in ROUNDS rounds, so that a slow period hits all alike.
ROUNDS = 10
PROFILED_SHARE = 0.2  # Of as many calls as were timed.
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


@reports_bugs
def bench(
    model: Model, engines: Sequence[str], threads: int, key: str | None, **graph: Any
) -> Report:
    """Times `engines`; by default native and litert, of which one that cannot run says why."""

    def start(name: str) -> _Timer:
        loaded = load(model, engine=name, threads=threads, **graph)
        return _Timer(loaded.signature(key) if key else loaded)

    timers, start_ups, problems = start_engines(engines, start)
    for _ in range(ROUNDS):
        for timer in timers.values():
            timer.run_for(SECONDS / ROUNDS)
    first = next(iter(timers.values()))
    facts = {
        "source": first.model._source.name,
        "signature": first.model._signature.key,
        "inputs": {name: list(array.shape) for name, array in first.inputs.items()},
        "threads": threads,
        "engines": {name: timer.facts(start_ups[name]) for name, timer in timers.items()},
        "problems": problems,
        "profile": [],
    }
    if "native" in timers:
        facts["profile"] = _profile(Source(model, (), **graph), threads, timers["native"])
    return Report(facts, timing.bench)


def start_engines(
    names: Sequence[str], start: Callable[[str], T]
) -> tuple[dict[str, T], dict[str, float], dict[str, str]]:
    """Returns the engines, their milliseconds to start, and why any default one did not."""
    engines, start_ups, problems = {}, {}, {}
    for name in dict.fromkeys(names or ["native"] * native.is_available() + ["litert"]):
        started = time.perf_counter()
        try:
            engines[name] = start(name)
        except ModelError as error:
            problems[name] = error
        start_ups[name] = 1e3 * (time.perf_counter() - started)
    if problems and (names or not engines):
        raise next(iter(problems.values()))
    return engines, start_ups, {name: str(error) for name, error in problems.items()}


class _Timer:
    """A timer of calls through the public interface, checks included."""

    def __init__(self, model: LoadedModel) -> None:
        self.model, self.inputs = model, _accepted_inputs(model)
        self.seconds: list[float] = []

    def run_for(self, duration: float) -> None:
        model, inputs, clock = self.model, self.inputs, time.perf_counter
        end = clock() + duration
        while True:
            started = clock()
            model(**inputs)
            self.seconds.append(clock() - started)
            if started + self.seconds[-1] >= end:
                return

    def facts(self, start_up_ms: float) -> dict[str, Any]:
        milliseconds = 1e3 * np.percentile(self.seconds, list(PERCENTILES.values()))
        return {
            "calls": len(self.seconds),
            "start_up_ms": start_up_ms,
            **{f"{name}_ms": x for name, x in zip(PERCENTILES, milliseconds.tolist())},
        }


def _accepted_inputs(model: LoadedModel) -> Arrays:
    """Returns the first seeded inputs that it runs on, guessing dynamic sizes and indices."""
    source, signature, failures = model._source, model._signature, []
    for guess in guesses(source.module, signature, 0, False):
        inputs = to_stored(guess, signature.inputs)
        try:
            model(**inputs)
            return inputs
        except (DataError, ModelError) as error:
            failures.append(f" ({error})")
    raise ModelError(
        f"{source.name}: it ran on no seeded input{''.join(failures[:1])}.\n"
        "If its shapes are dynamic, fix them with --input."
    )


def _profile(source: Source, threads: int, timer: _Timer) -> list[dict[str, Any]]:
    """Returns a row for each kernel, in order of first run, with its runs × their median time."""
    profile = Profile()
    model = LoadedModel(source, executor_for(source, threads, profile), timer.model._signature.key)
    model(**timer.inputs)
    profile.seconds.clear()
    calls = 1 + int(PROFILED_SHARE * len(timer.seconds))
    for _ in range(calls):
        model(**timer.inputs)
    return [
        {
            "name": str(ops[0].loc),
            "kind": kind,
            "ops": [op.name for op in ops],
            "fallback": not is_native,
            "runs": len(seconds) / calls,
            "ms": 1e3 * float(np.median(seconds)) * len(seconds) / calls,
        }
        for (kind, ops, is_native), seconds in profile.seconds.items()
    ]
