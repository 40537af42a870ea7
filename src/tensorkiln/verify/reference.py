"""The right answers: calls of the source model, and how far from them a result may be."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.func import Signature, distinct_signatures, signatures
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Array, Dim, MaybeDim, Module, Op, Shape, format_shape, shapes_agree
from tensorkiln.runtime.litert import LiteRTRefusal
from tensorkiln.runtime.values import Arrays, Engine, run_real, slots
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.domains import OutsideDomain, check_domain, has_domain
from tensorkiln.verify.mapping import Mapped, engine_for
from tensorkiln.verify.obstacles import obstacle_to_running
from tensorkiln.verify.probes import guesses
from tensorkiln.verify.rounding import jittered

TOLERANCE = 1e-4  # Of an output's greatest magnitude.

# Some models magnify rounding (a log near zero, an arg-max of near ties), and no implementation
# meets TOLERANCE on them. Past it, the source is run again with rounding-sized noise after every
# op, and the result may be this many times as far off as those runs are.
SENSITIVITY_MARGIN = 4
NOISY_RUNS = 3

MIN_DECIBELS = 15.0  # Where the source asks for integer arithmetic, which float only imitates.
MAX_STEPS = 2_000_000  # Ops run for all calls together; a guessed input may loop for ever.


class Call(NamedTuple):
    key: str
    inputs: Arrays
    outputs: Arrays


class Mismatch(NamedTuple):
    call: int
    description: str


class Reference:
    """`start` gives a fresh engine for the source. By default it is the evaluator."""

    def __init__(
        self, source: Module, samples: Sequence[Arrays], start: Callable[[], Engine] | None = None
    ) -> None:
        self.source = source
        self.signatures = {signature.key: signature for signature in signatures(source)}
        self.calls: list[Call] = []
        self.unchecked: list[str] = []  # What could not be checked, and why.
        self.is_quantized = False  # Whether results are held to MIN_DECIBELS instead.
        self.is_evaluated = start is None
        self._steps = 0
        self._start = start or (lambda: Evaluator(source, self._count_step, self._check_guess))
        self._engine: Engine | None = None
        self._noisy_runs: list[tuple[Engine, list[Arrays]]] = []  # Each with its answers so far.
        self._is_guessing = False
        self._needs_trial = bool(start) and any(
            isinstance(op, common.Loop) or has_domain(op) for op in source.walk()
        )
        if obstacle := obstacle_to_running(source):
            self.unchecked.append(f"the whole model, since {obstacle}")
            return
        # Keys that name one function name one subgraph of the file too.
        for signature in distinct_signatures(source):
            own = [sample for sample in samples if _suits(sample, signature)]
            try:
                self._record(signature, own)
            except (ModelError, MemoryError) as error:
                cause = error if isinstance(error, ModelError) else "it does not fit in memory"
                self.unchecked.append(f"the signature '{signature.key}': {cause}")
        if isinstance(start, Mapped) and any(isinstance(x, common.Stateful) for x in source.walk()):
            self._revisit()

    def _revisit(self) -> None:
        """Calls each earlier signature again, which shows state that a later one overwrote."""
        for key, inputs, _ in [*{call.key: call for call in self.calls}.values()][:-1]:
            with suppress(ModelError):
                self.calls.append(self._first_that_runs(self.signatures[key], [inputs]))

    def _record(self, signature: Signature, samples: list[Arrays]) -> None:
        first = len(self.calls)
        for sample in samples * 2 if len(samples) == 1 else samples:
            self.calls.append(self._first_that_runs(signature, [sample]))
        for number in () if samples else (0, 1):
            call = self._guess(signature, number, positive=False)
            if not all(map(_is_finite, call.outputs.values())):
                self._engine = None
                call = self._guess(signature, number, positive=True)
            self.calls.append(call)
        # A change of shape makes LiteRT reset some state, so repeat a call to see any leak.
        before, last = self.calls[-2:]
        if _shapes(before.inputs) != _shapes(last.inputs):
            repeats = self._is_stateless
            self.calls.append(last if repeats else self._first_that_runs(signature, [last.inputs]))
        if signature.inputs:
            for name in signature.outputs:
                if not any(_has_numbers(call.outputs[name]) for call in self.calls[first:]):
                    self.unchecked.append(
                        f"the output '{name}': it was empty or NaN on every input"
                    )

    def _guess(self, signature: Signature, number: int, *, positive: bool) -> Call:
        candidates = guesses(self.source, signature, number, positive)
        if number:  # Perhaps only the first call's sizes or signs suit the model.
            candidates = itertools.chain(candidates, [self.calls[-1].inputs])
        self._is_guessing = True
        try:
            return self._first_that_runs(signature, candidates)
        finally:
            self._is_guessing = False

    def _check_guess(self, op: Op, operands: list[Any], results: list[Any]) -> None:
        if self._is_guessing:
            check_domain(op, operands, results)

    def _first_that_runs(self, signature: Signature, candidates: Iterable[Arrays]) -> Call:
        first_error, empty = None, None
        for inputs in candidates:
            try:
                self._try_on_evaluator(signature, inputs)
                call = Call(signature.key, inputs, run_real(self._running(), signature, inputs))
            except ModelError as error:
                self._engine = None
                lacks_op = isinstance(error, LiteRTRefusal) and error.lacks_custom_op
                if lacks_op or isinstance(error, NoSemantics):
                    raise
                first_error = first_error or error
                continue
            if empty is not None or all(array.size for array in call.outputs.values()):
                return call
            self._engine, empty = None, call  # Perhaps the input was smaller than a window.
        if empty is not None:
            return empty
        raise ModelError(f"the source ran on no input that was tried ({first_error})")

    def _try_on_evaluator(self, signature: Signature, inputs: Arrays) -> None:
        """Raises for inputs on which LiteRT would loop for ever or give an undefined result."""
        try:
            if self._needs_trial:
                evaluator = Evaluator(self.source, self._count_step, self._check_guess)
                run_real(evaluator, signature, inputs)
        except ModelError as error:
            if self._steps > MAX_STEPS or isinstance(error, OutsideDomain):
                raise

    def _running(self) -> Engine:
        """Returns an engine that has seen the recorded calls and no others."""
        if self._engine is None:
            self._engine = self._start()
            self.replay(self._engine, self.signatures)
        return self._engine

    @property
    def _is_stateless(self) -> bool:
        """Returns whether the calls so far left every variable as it started."""
        engine = self._running()
        return isinstance(engine, Evaluator) and not engine.has_changed_state

    def _count_step(self, op: Op, results: list[Any]) -> list[Any]:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise NoSemantics(f"it had not ended after {MAX_STEPS:,} ops")
        return results

    def inputs_by_key(self) -> dict[str, list[Arrays]]:
        inputs: dict[str, list[Arrays]] = {}
        for call in self.calls:
            inputs.setdefault(call.key, []).append(call.inputs)
        return inputs

    def replay(self, engine: Engine, its_signatures: dict[str, Signature]) -> list[Arrays]:
        return [run_real(engine, its_signatures[call.key], call.inputs) for call in self.calls]

    def differences(self, answers: Sequence[Arrays]) -> dict[str, Difference]:
        """Returns each output's difference, over all calls."""
        merged: dict[str, Difference] = {}
        for call, answer in zip(self.calls, answers):
            for name, right in call.outputs.items():
                difference = Difference.between(answer[name], right)
                merged[name] = merged.get(name, Difference()).merge(difference)
        return merged

    def mismatch(self, answers: Sequence[Arrays], *, shapes_only: bool = False) -> Mismatch | None:
        for number, (call, answer) in enumerate(zip(self.calls, answers)):
            for name, right in call.outputs.items():
                got = answer[name]
                known = self._undrawn_shape(call, name) if shapes_only else right.shape
                if not shapes_agree(got.shape, known):
                    fault = f"has shape {format_shape(got.shape)}, not {format_shape(right.shape)}"
                elif shapes_only or self._is_near(got, right, number, name):
                    continue
                else:
                    off = Difference.between(got, right)
                    fault = f"is off by {off.worst:.3g} on values up to {off.peak:.3g}"
                return Mismatch(number, f"the output '{name}' of '{call.key}' {fault}")
        return None

    def _undrawn_shape(self, call: Call, name: str) -> Shape:
        """Returns an output's shape, without the sizes that random numbers may decide."""
        shape, output = call.outputs[name].shape, self.signatures[call.key].outputs[name]
        dims = output.dims_or_unknown(len(shape))
        return tuple(size if _is_given(dim) else None for size, dim in zip(shape, dims))

    def _is_near(self, got: Array, right: Array, call: int, name: str) -> bool:
        off = Difference.between(got, right)
        allowed = 0 if right.dtype.kind in "iubO" else TOLERANCE * off.peak
        if off.worst <= allowed or (self.is_quantized and off.decibels >= MIN_DECIBELS):
            return True
        noisy = (Difference.between(answer[name], right) for answer in self._noisy_answers(call))
        return any(
            off.worst <= allowed + SENSITIVITY_MARGIN * spread.worst < np.inf
            and off.noise <= allowed**2 * right.size + SENSITIVITY_MARGIN**2 * spread.noise
            for spread in noisy
        )

    def _noisy_answers(self, call: int) -> Iterator[Arrays]:
        """Yields each noisy run's answer to `call`. They are slow, so each is made on demand."""
        with suppress(ModelError):
            for run in range(NOISY_RUNS):
                if run == len(self._noisy_runs):
                    jitter = partial(jittered, np.random.default_rng(run))
                    self._noisy_runs.append((engine_for(self.source, self._start, jitter), []))
                engine, answers = self._noisy_runs[run]
                for key, inputs, _ in self.calls[len(answers) : call + 1]:
                    answers.append(run_real(engine, self.signatures[key], inputs))
                yield answers[call]


def _is_given(dim: MaybeDim) -> bool:
    """Returns whether a size is fixed, or is an input's."""
    if isinstance(dim, Dim):
        return dim.origin is not None and dim.origin.value.op is None
    return dim is not None


def _suits(sample: Arrays, signature: Signature) -> bool:
    wanted = slots(signature)
    return sample.keys() == wanted.keys() and all(
        wanted[name].admits(x.shape) and x.dtype.kind == wanted[name].dtype.kind
        for name, x in sample.items()
    )


def _shapes(arrays: Arrays) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays.values()]


def _is_finite(array: Array) -> bool:
    return array.dtype.kind not in "fc" or bool(np.isfinite(array).all())


def _has_numbers(array: Array) -> bool:
    return array.size > 0 and not (array.dtype.kind in "fc" and np.isnan(array).all())
