"""One signature of a module, as a file that any process can run on LiteRT."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from tensorkiln.backends.tflite.layers import noisiest_layers
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import Module, Value
from tensorkiln.runtime.litert import LiteRT, LiteRTRefusal
from tensorkiln.runtime.values import Arrays, to_real, to_stored
from tensorkiln.verify.quantized import Model


class Runner:
    """Real numbers in and out. It holds bytes and types but no graph, so it can be pickled."""

    def __init__(self, module: Module, key: str, file: bytes | None = None) -> None:
        signature = signature_of(module, key)
        self.file, self.key = file or export_tflite(module, strip=True).to_bytes(), key
        self._inputs = {name: Value(x.type) for name, x in signature.inputs.items()}
        self._outputs = {name: Value(x.type) for name, x in signature.outputs.items()}

    def __call__(self, samples: Iterable[Arrays]) -> list[Arrays]:
        return list(self.stream(samples))

    def stream(self, samples: Iterable[Arrays], xnnpack: bool = True) -> Iterator[Arrays]:
        """Runs each sample, from the initial state of any fused recurrent ops."""
        engine = LiteRT(self.file, xnnpack=xnnpack, output_names=list(self._outputs))
        for sample in samples:
            yield to_real(engine(to_stored(sample, self._inputs), self.key), self._outputs)
            engine.interpreter.reset_all_variables()

    def prepared(self, sample: Arrays) -> Callable[[], object]:
        """Returns a call on `sample` that is ready to be timed. It runs on the calling thread."""
        engine = LiteRT(self.file, output_names=list(self._outputs))
        call = partial(engine, to_stored(sample, self._inputs), self.key)
        call()
        return call


def on_litert(module: Module, file: bytes | None = None) -> Model:
    """Checks that LiteRT's own kernels run it too, since the scores are XNNPACK's."""

    def run(key: str, samples: Iterable[Arrays]) -> Iterator[Arrays]:
        return Runner(module, key, file).stream(samples)

    def try_builtin_kernels(key: str, samples: Iterable[Arrays]) -> None:
        try:
            next(Runner(module, key).stream(samples, xnnpack=False), None)
        except LiteRTRefusal as refusal:
            if not refusal.lacks_custom_op:  # Such as MediaPipe's, which only XNNPACK knows.
                raise

    runner = partial(Runner, module, file=file)
    return Model(module, run, runner, try_builtin_kernels, noisiest_layers)
