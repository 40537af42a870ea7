"""Engines that give untouched sources the interface of the file that is made of them.

They work in NumPy, apart from the ops and the linking that do the same inside the file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from tensorkiln.dialects.func import default_signature, signature_of
from tensorkiln.dialects.images import TO_NCHW, TO_NHWC, input_mappings, output_mappings
from tensorkiln.evaluate import Evaluator, Observer
from tensorkiln.ir import Array, Module, Quantized
from tensorkiln.runtime.values import Arrays, Engine

Start = Callable[[], Engine]


class Mapped:
    """Starts an engine that is made of one for each source, which is evaluated if it has none."""

    def __init__(
        self, sources: Sequence[tuple[Module, Start | None]], call: Callable[..., Arrays]
    ) -> None:
        self.sources, self.call = sources, call

    def __call__(self, observer: Observer | None = None) -> Engine:
        return partial(self.call, [engine_for(*source, observer) for source in self.sources])


def engine_for(source: Module, start: Start | None, observer: Observer | None = None) -> Engine:
    """Returns a fresh engine. With an `observer`, the untouched sources are all evaluated."""
    if isinstance(start, Mapped):
        return start(observer)
    return Evaluator(source, observer) if observer or start is None else start()


def with_images_mapped(source: Module, start: Start | None, adapted: Module) -> Mapped:
    """Has `source` take and give images as `adapted` does."""

    def call(engines: Sequence[Engine], inputs: Mapping[str, Array], key: str | None) -> Arrays:
        ours = default_signature(adapted) if key is None else signature_of(adapted, key)
        theirs, given = signature_of(source, ours.key), dict(inputs)
        for name, (transposed, mean, std) in input_mappings(ours).items():
            x, element = given[name], theirs.inputs[name].element
            if mean:
                x = (x - np.array(mean)) / std
                x = element.quantize(x) if isinstance(element, Quantized) else x
                x = x.astype(element.dtype)
            given[name] = np.ascontiguousarray(x.transpose(TO_NCHW)) if transposed else x
        moved = {name for name, mapping in output_mappings(ours).items() if mapping.transposed}
        outputs = engines[0](given, key).items()
        return {name: x.transpose(TO_NHWC) if name in moved else x for name, x in outputs}

    return Mapped([(source, start)], call)


def routed(
    sources: Sequence[tuple[Module, Start | None]], routes: Mapping[str, tuple[int, str]]
) -> Mapped:
    """Passes each key's calls on to one of `sources`, under the key that it has there."""

    def call(engines: Sequence[Engine], inputs: Mapping[str, Array], key: str | None) -> Arrays:
        place, own_key = routes[next(iter(routes)) if key is None else key]
        return engines[place](inputs, own_key)

    return Mapped(sources, call)
