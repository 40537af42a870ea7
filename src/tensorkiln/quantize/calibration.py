"""Runs samples through a model, and notes in its graph the range of each activation."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensorkiln.dialects.func import Func, signature_of
from tensorkiln.dialects.quant import Stats
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32, Array, Const, Module, Op, Tensor, Value
from tensorkiln.quantize.parallel import map_batches
from tensorkiln.quantize.parameters import Range
from tensorkiln.quantize.statistics import Detail, Statistics
from tensorkiln.runtime.values import Arrays

if TYPE_CHECKING:
    from concurrent.futures import Executor

Watcher = Callable[[int, Array], None]  # Sees an activation's place in `activations`, and a value.

# Samples kept for fitting: as many as make this many activations, within these bounds.
KEPT_ELEMENTS, KEPT_SAMPLES = 1.5e8, (12, 256)
# Samples held out of the fit, to judge the file: one in five or more, if there is room.
HELD_OUT_SHARE, HELD_OUT_ROOM = 5, (64, 256)
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Probe(Protocol):
    """Shows the activations of one signature. It can be pickled, to work in another process."""

    def run(self, samples: Iterable[Arrays], watch: Watcher) -> None: ...


def is_real(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, Tensor) and value.element is F32


def activations(function: Func) -> list[Value]:
    """Returns the real values that its regions take and its ops compute, in a fixed order."""
    values: list[Value] = []
    for op in function.walk():
        values += (argument for region in op.regions for argument in region.arguments)
        values += () if isinstance(op, Const) else op.results
    return list(filter(is_real, values))


class EvaluatorProbe:
    """A probe for any dialect, and for the insides of loops, which no runtime shows."""

    def __init__(self, module: Module, key: str) -> None:
        self.module, self.key = module, key

    def run(self, samples: Iterable[Arrays], watch: Watcher) -> None:
        function = signature_of(self.module, self.key).function
        places = {value: place for place, value in enumerate(activations(function))}

        def show(values: Iterable[Value], arrays: Iterable[Any]) -> None:
            for value, array in zip(values, arrays):
                if value in places:
                    watch(places[value], array)

        def observe(op: Op, results: list[Any]) -> list[Any]:
            show(op.results, results)
            return results

        class Watching(Evaluator):
            def run(self, region: Any, arguments: Any) -> list[Any]:
                show(region.arguments, arguments)
                return super().run(region, arguments)

        evaluator = Watching(self.module, observe)
        for sample in samples:
            evaluator(sample, self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        from tensorkiln.text import print_module

        return _parsed_probe, (print_module(self.module), self.key)


def _parsed_probe(text: str, key: str) -> EvaluatorProbe:
    from tensorkiln import dialects
    from tensorkiln.text import parse

    dialects.load_all()
    return EvaluatorProbe(parse(text), key)


def calibrate(
    function: Func,
    probe: Probe,
    samples: Iterable[Arrays],
    detail: Detail = Detail.RANGE,
    executor: Executor | None = None,
    total: int | None = None,
) -> dict[Value, Statistics]:
    """Returns the statistics of each activation that some sample reaches."""
    merged: dict[int, Statistics] = {}
    work = partial(_observe, probe, detail)
    for found in map_batches(work, samples, executor, "calibrating", total):
        for place, statistics in found.items():
            _merge(merged, place, statistics)
    return {x: merged[place] for place, x in enumerate(activations(function)) if place in merged}


def _observe(probe: Probe, detail: Detail, samples: Iterable[Arrays]) -> dict[int, Statistics]:
    found: dict[int, Statistics] = {}

    def watch(place: int, array: Array) -> None:
        if np.size(array):
            _merge(found, place, Statistics(np.asarray(array), detail))

    probe.run(samples, watch)
    return found


def _merge(into: dict[int, Statistics], place: int, statistics: Statistics) -> None:
    if (known := into.setdefault(place, statistics)) is not statistics:
        known.merge(statistics)


class Reservoir:
    """Passes samples on, and keeps up to `size` to fit on and up to `spare` others to judge on.

    Both are evenly spread over the stream, however long it is.
    """

    def __init__(self, samples: Iterable[Arrays], size: int, spare: int = 0) -> None:
        self._samples, self._size, self._spare = samples, size + spare, spare
        self._heap: list[tuple[float, int, Arrays]] = []
        self.count = 0

    def __iter__(self) -> Iterator[Arrays]:
        for sample in self._samples:
            self.count += 1
            rank = self.count * GOLDEN_RATIO % 1
            if len(self._heap) < self._size or rank > self._heap[0][0]:
                add = heapq.heappush if len(self._heap) < self._size else heapq.heapreplace
                add(self._heap, (rank, self.count, {k: x.copy() for k, x in sample.items()}))
            yield sample

    @property
    def kept(self) -> list[Arrays]:
        """Returns the samples shuffled, since the stream may be sorted by class."""
        return [sample for *_, sample in sorted(self._heap)[self._held_out_count :]]

    @property
    def held_out(self) -> list[Arrays]:
        return [sample for *_, sample in sorted(self._heap)[: self._held_out_count]]

    @property
    def _held_out_count(self) -> int:
        surplus = len(self._heap) - (self._size - self._spare)
        return min(max(surplus, len(self._heap) // HELD_OUT_SHARE), self._spare)


def spread_of(samples: Iterable[Arrays], probe: Probe, effort: int = 1) -> Reservoir:
    """Returns a reservoir of as many samples as the size of their activations affords."""
    stream, sizes = iter(samples), [1]
    first = next(stream)
    probe.run([first], lambda place, array: sizes.append(np.size(array)))
    size = int(np.clip(effort * KEPT_ELEMENTS / sum(sizes), *KEPT_SAMPLES))
    return Reservoir(chain([first], stream), size, int(np.clip(2 * size, *HELD_OUT_ROOM)))


def data_warnings(samples: Mapping[str, Sequence[Arrays]]) -> list[str]:
    warnings = []
    for kept in samples.values():
        for name, first in kept[0].items():
            is_repeated = all(np.array_equal(sample[name], first) for sample in kept)
            is_flat = first.size > 1 and first.dtype.kind == "f" and first.min() == first.max()
            if first.dtype.kind == "f" and is_repeated and (len(kept) > 1 or is_flat):
                warnings.append(
                    f"the calibration data of '{name}' is constant, so the ranges will not suit "
                    "real inputs; give samples like those that the model will meet"
                )
    return warnings


def annotate(ranges: Mapping[Value, Range]) -> None:
    """Routes each value through a `quantfork.stats`, unless its range is not finite."""
    for value, (low, high) in ranges.items():
        if value.block is not None and math.isfinite(high - low):
            stats = Stats.of(value, low, high)
            value.replace_uses(stats.result)
            value.block.insert([stats], after_definition(value))


def take_ranges(function: Func) -> dict[Value, Range]:
    """Undoes `annotate`, and returns the ranges."""
    ranges = {}
    for op in function.walk():
        if isinstance(op, Stats):
            ranges[op.arg] = op.range
            op.replace_with([op.arg])
    return ranges


def after_definition(value: Value) -> Op | None:
    """Returns the op before which a user of `value` may first be inserted."""
    assert value.block is not None
    return value.block.first if value.op is None else value.op.next
