"""Every builtin's semantics, inferred type and declared kernel, against LiteRT itself."""

import numpy as np
import pytest

from support.tfl_cases import CASES, ELEMENTS, Graph
from support.tflite_files import interpreter
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import I8, I16, U8, verify

each_builtin = pytest.mark.parametrize("cls", CASES, ids=lambda cls: cls.builtin)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def has_semantics(cls, name):
    """Kernels for plain integers also run on quantized ones, and then ignore the scales."""
    if issubclass(cls, tfl.Recurrent):
        return name == "f32"  # Their integer kernels need weights of types of their own.
    return not name.startswith("q") or cls.quant is not None or name in cls.kernel.types


def graphs(cls, name):
    builders = CASES[cls]
    # Complex numbers cannot be clamped, and strings are not gathered in batches.
    for build in builders[:1] if name in ("c64", "string") else builders:
        graph = Graph(ELEMENTS[name])
        yield graph.finish(build(graph))


@each_builtin
def test_agrees_with_litert_on_every_type_that_it_accepts(cls):
    names = [name for name, element in ELEMENTS.items() if cls.kernel.accepts(element)]
    assert names
    for name in names:
        for graph in graphs(cls, name) if has_semantics(cls, name) else ():
            verify(graph.module)
            assert graph.op.refusal() is None
            graph.assert_agrees()


# These kernels check no types, and read or write past their tensors.
UNCHECKED = (tfl.MatrixDiag, tfl.MatrixSetDiag, tfl.FakeQuant, tfl.EmbeddingLookup)


@each_builtin
def test_litert_fails_on_every_type_that_it_refuses(cls):
    for name, element in ELEMENTS.items():
        lacks_scale = element in (I8, U8, I16) and (cls.quant or cls is tfl.Sqrt)  # It may abort.
        if cls.kernel.refuses(element) and cls not in UNCHECKED and not lacks_scale:
            with pytest.raises((RuntimeError, ValueError, ModelError, AssertionError)):
                next(graphs(cls, name)).assert_agrees()


@each_builtin
def test_a_quantization_trait_means_an_int8_kernel(cls):
    assert cls.quant is None or cls.kernel.accepts(ELEMENTS["qi8"])


def test_every_op_with_semantics_has_a_case():
    without = {cls for cls in tfl.BUILTINS.values() if cls not in CASES}
    assert {cls for cls in without if cls.compute is not tfl.TflOp.compute} == {tfl.Densify}


@pytest.mark.parametrize("name", ["f32", "qi8", "qui8", "qi16"])
def test_a_convolution_without_bias_is_written_with_zeros(name):
    for cls, shape, axis in ((tfl.Conv2D, (3, 2, 2, 2), 0), (tfl.DepthwiseConv2D, (1, 2, 2, 2), 3)):
        g = Graph(ELEMENTS[name])
        g.finish(cls(g(1, 3, 3, 2), g.weights(*shape, axis=axis))).assert_agrees()
        assert g.op.bias is None


@pytest.mark.parametrize("cls", [cls for cls in CASES if cls.states], ids=lambda cls: cls.builtin)
def test_state_carries_from_call_to_call(cls):
    for graph in graphs(cls, "f32"):
        runner = interpreter(export_tflite(graph.module).to_bytes()).get_signature_runner()
        evaluator = Evaluator(graph.module)
        calls = [(runner(**graph.inputs)["y0"], evaluator(graph.inputs)["y0"]) for _ in range(3)]
        assert not np.allclose(calls[0][0], calls[1][0])
        np.testing.assert_allclose(*calls[2], rtol=1e-4, atol=1e-4)
