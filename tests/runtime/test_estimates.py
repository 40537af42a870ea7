"""Which engine `load` picks."""

import pytest

import tensorkiln
from support.native import constant, graph, layer, named, repeat
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I8, Module, Quantized, Tensor, const
from tensorkiln.runtime.executor import Executor

NARROW = Quantized(I8, 0.01, limits=(-127, 127))


def looping(function):
    return lambda x: named(repeat(const(9), lambda _, y: [function(y).result], x))


MODELS = {
    "hybrid dense": (lambda x: tfl.FullyConnected(x, constant((8, 64), NARROW)), True),
    "hybrid convolution": (lambda x: tfl.Conv2D(x, constant((8, 3, 3, 64), NARROW)), True),
    "hybrid groups": (lambda x: tfl.Conv2D(x, constant((8, 3, 3, 32), NARROW)), False),
    "native loop": (looping(tfl.Tanh), True),
    "loop that falls back": (looping(tfl.Sign), False),
    "only a fallback": (tfl.Sign, False),
    "a fallback after much work": (
        lambda x: tfl.ArgMax(layer(tfl.Conv2D, x, (64, 5, 5, 64)).result, const(3)),
        True,
    ),
}


@pytest.mark.parametrize("batch", [1, None])
@pytest.mark.parametrize("name", MODELS)
def test_the_default_engine(name, batch, tmp_path):
    (build, is_native), path = MODELS[name], tmp_path / "model.tflite"
    func = graph(build, Tensor((batch, 20, 20, 64), F32))
    path.write_bytes(export_tflite(Module.of(func)).to_bytes())
    assert isinstance(tensorkiln.load(path)._engine, Executor) == is_native
