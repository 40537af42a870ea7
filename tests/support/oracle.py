"""Holds the conversion of a Python function of tensors against TensorFlow itself."""

import zlib

import numpy as np
import pytest
import tensorflow as tf

from tensorkiln import pipeline
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.tensorflow import import_function_graph
from tensorkiln.ir import Scalar, Tensor, shapes_agree, verify
from tensorkiln.runtime.litert import LiteRT


def sample(*shape, dtype="float32", seed=0):
    """Seeded: normal floats, either truth value, or integers up to 9 in size."""
    random = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    dtype = np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    if dtype.kind in "iu":
        return np.asarray(random.integers(-9 * (dtype.kind == "i"), 10, shape), dtype)
    normal = np.asarray(random.standard_normal(shape))
    if dtype.kind == "c":
        normal = normal + 1j * random.standard_normal(shape)
    return np.asarray(normal > 0 if dtype.kind == "b" else normal).astype(dtype)


def check(function, *inputs, shapes=None, also=(), like=None, rtol=1e-5, atol=1e-5):
    """Assert that `function` converts, and gives on `inputs` what TensorFlow gives.

    That is asked of the imported graph's shapes and values, and of the file with and without
    XNNPACK. Returns the converted module.

    shapes  what the converter is told: "dynamic" for ranks alone, or a shape for each input
    also    more lists of inputs, for the same file
    like    gives the right answer where `function` has no CPU kernel
    """
    source = traced(function, *inputs, shapes=shapes)
    module = converted(source)
    file = export_tflite(module).to_bytes()
    engines = {
        "the evaluator": Evaluator(source, _assert_inferred_shapes),
        "LiteRT": LiteRT(file, xnnpack=False),
        "XNNPACK": LiteRT(file),
    }
    for arrays in (inputs, *also):
        expected = tf.nest.flatten((like or function)(*map(tf.constant, arrays)))
        fed = {f"x{place}": np.asarray(array) for place, array in enumerate(arrays)}
        for name, engine in engines.items():
            outputs = engine(fed)
            for place, right in enumerate(expected):
                got, what = outputs[f"y{place}"], f"output {place} of {name}"
                assert_close(got, np.asarray(right), what, rtol, atol)
    return module


def refusal(function, *inputs, shapes=None):
    """The message with which the converter refuses `function`."""
    with pytest.raises(ModelError) as raised:
        converted(traced(function, *inputs, shapes=shapes))
    return str(raised.value)


def traced(function, *inputs, shapes=None):
    """The imported graph. Its inputs are named x0, x1, ... and its outputs y0, y1, ..."""
    if shapes is None or shapes == "dynamic":
        shapes = [[None] * np.ndim(x) if shapes else np.shape(x) for x in inputs]
    specs = [tf.TensorSpec(shape, tf.constant(x).dtype) for x, shape in zip(inputs, shapes)]
    without_defaults = tf.function(lambda *xs: function(*xs), autograph=False)
    graph = without_defaults.get_concrete_function(*specs).graph
    return import_function_graph(
        graph.as_graph_def().SerializeToString(),
        {f"x{place}": x.name for place, x in enumerate(graph.inputs[: len(inputs)])},
        {f"y{place}": y.name for place, y in enumerate(graph.outputs)},
        {inner.op.name: outer.numpy() for outer, inner in graph.captures},
    )


def converted(source):
    module = source.clone()
    pipeline.compile_for(module)
    verify(module)
    return module


def assert_close(got, right, what, rtol, atol):
    assert got.shape == right.shape, f"{what} has the shape {got.shape}, not {right.shape}"
    assert got.dtype == right.dtype, f"{what} has the type {got.dtype}, not {right.dtype}"
    if right.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, right, what)
    else:
        wide = complex if right.dtype.kind == "c" else float
        np.testing.assert_allclose(got.astype(wide), right.astype(wide), rtol, atol, err_msg=what)


def _assert_inferred_shapes(op, arrays):
    for result, array in zip(op.results, arrays):
        if isinstance(result.type, Tensor) and isinstance(result.element, Scalar):
            assert shapes_agree(result.type.shape, np.shape(array)), f"{op} is not {result.type}"
    return arrays
