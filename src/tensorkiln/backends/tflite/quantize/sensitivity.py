"""Finds the few activations whose rounding makes most of a model's noise.

The noises of different tensors add up. So a run of tensors is rounded at once in the float model,
and only the noisiest runs are split further. That takes a few dozen trials for any size of model.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from tensorkiln.analysis import multiply_adds
from tensorkiln.backends.tflite.quantize.inputs import copies_of
from tensorkiln.ir import Module, Op, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.parameters import Range, activation_type
from tensorkiln.quantize.prepare import computes_reals

FIRST_RUNS, MAX_TRIALS = 8, 48
NEGLIGIBLE = 0.02  # Of the noise of the tensors that are not found yet.


def noisiest_tensors(
    module: Module,
    ranges: Mapping[Value, Range],
    backend: Backend,
    noise: Callable[[Module], float],
) -> dict[Value, float]:
    """Returns the noise that each of the worst of `ranges` makes alone in int8, the worst first."""
    copies = {copy for value in ranges for copy in copies_of(value, backend)[1:]}
    values = [value for value in ranges if value not in copies]
    runs: list[tuple[float, int, int]] = []

    def split(start: int, stop: int, parts: int) -> int:
        edges = sorted({start + (stop - start) * part // parts for part in range(parts + 1)})
        for first, last in pairwise(edges):
            rounded = _rounded(module, {x: ranges[x] for x in values[first:last]}, backend)
            heapq.heappush(runs, (-noise(rounded), first, last))
        return len(edges) - 1

    trials, found = split(0, len(values), FIRST_RUNS), {}
    passed = 0.0  # The noise of the runs that there were no trials left for.
    while runs and -runs[0][0] > NEGLIGIBLE * (passed - sum(negated for negated, *_ in runs)):
        negated, start, stop = heapq.heappop(runs)
        if stop - start == 1:
            found[values[start]] = -negated
        elif trials < MAX_TRIALS:
            trials += split(start, stop, 2)
        else:
            passed -= negated
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _rounded(module: Module, ranges: Mapping[Value, Range], backend: Backend) -> Module:
    """Returns a copy in which these values pass through int8."""
    mapping: dict[Value, Value] = {}
    module = module.clone(mapping)
    for value, bounds in ranges.items():
        users = list(mapping[value].users)
        restored = backend.dequantize(backend.quantize(mapping[value], activation_type(bounds)))
        for user in users:
            user.replace_operand(mapping[value], restored)
    return module


def ops_around(value: Value, backend: Backend) -> list[Op]:
    """Returns the ops that would round it or a copy of it, if they computed in integers."""
    ops = (op for copy in copies_of(value, backend) for op in (copy.op, *copy.users))
    return [op for op in ops if op and computes_reals(op, backend) and not op.regions]


def within_share(
    values: Sequence[Value], module: Module, backend: Backend, share: float
) -> list[Value]:
    """Returns those, in order, whose ops together stay within a share of the multiply-adds."""
    allowed = share * sum(map(multiply_adds, module.walk()))
    taken, ops = [], set[Op]()
    for value in values:
        if sum(map(multiply_adds, more := ops.union(ops_around(value, backend)))) <= allowed:
            taken.append(value)
            ops = more
    return taken
