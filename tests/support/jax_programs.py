"""Holds the conversion of a JAX function against XLA."""

import zlib

import jax
import numpy as np
import pytest

from support.mlir import op_names
from tensorkiln import pipeline
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.stablehlo.reader import adapt_entry
from tensorkiln.ir import Tensor, shapes_agree, verify
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.text import parse


def floats(*shape, seed=0):
    random = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    return np.asarray(random.standard_normal(shape), np.float32)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def exported(function, *inputs, shapes=None):
    """`shapes` has a symbolic shape, such as "b, 3", for each input."""
    specs = jax.export.symbolic_args_specs(inputs, tuple(shapes)) if shapes else inputs
    return jax.export.export(jax.jit(function, keep_unused=True))(*specs)


def imported(function, *inputs, shapes=None):
    module = parse(exported(function, *inputs, shapes=shapes).mlir_module())
    verify(module)
    return adapt_entry(module)


def converted(source):
    module = source.clone()
    pipeline.compile_for(module)
    verify(module)
    return module


def check(function, *inputs, shapes=None, also=(), tolerance=2e-5):
    """Assert that the evaluator, and the file with and without XNNPACK, give what XLA gives.

    `also` has more lists of inputs, for the same file. Returns the names of its builtins.
    """
    source = imported(function, *inputs, shapes=shapes)
    module = converted(source)
    file = export_tflite(module).to_bytes()
    evaluator = Evaluator(source, _assert_stated_shapes)
    engines = {
        "evaluator": evaluator,
        "LiteRT": LiteRT(file, xnnpack=False),
        "XNNPACK": LiteRT(file),
    }
    (signature,) = evaluator.signatures.values()
    for arrays in (inputs, *also):
        expected = jax.tree.leaves(on_xla(function, *arrays))
        fed = dict(zip(signature.inputs, map(np.asarray, jax.tree.leaves(arrays)), strict=True))
        for engine_name, engine in engines.items():
            outputs = engine(fed)
            for name, right in zip(signature.outputs, expected, strict=True):
                assert_close(outputs[name], right, tolerance, f"{name} of the {engine_name}")
    return [name.removeprefix("tfl.") for name in op_names(module) if name != "tfl.yield"]


def on_xla(function, *inputs):
    """Unoptimized, which halves the time to compile."""
    options = {"xla_backend_optimization_level": 0}
    return jax.jit(function).lower(*inputs).compile(options)(*inputs)


def assert_close(got, right, tolerance=2e-5, what=""):
    right = np.asarray(right)
    assert (got.shape, got.dtype) == (right.shape, right.dtype), what
    if right.dtype.kind in "biu":
        np.testing.assert_array_equal(got, right, what)
    else:
        wide = complex if right.dtype.kind == "c" else float
        np.testing.assert_allclose(
            got.astype(wide), right.astype(wide), tolerance, tolerance, err_msg=what
        )


def refusal(function, *inputs, shapes=None):
    with pytest.raises(ModelError) as raised:
        converted(imported(function, *inputs, shapes=shapes))
    return str(raised.value)


def cases(table):
    """Parametrizes `case` by a dict's values, named by its keys."""
    return pytest.mark.parametrize("case", table.values(), ids=list(table))


def _assert_stated_shapes(op, arrays):
    """A scalar body runs on whole arrays, so scalars are passed over."""
    for result, array in zip(op.results, arrays):
        if isinstance(result.type, Tensor) and result.type.shape != ():
            assert shapes_agree(result.type.shape, np.shape(array)), f"{op} is not {result.type}"
    return arrays
