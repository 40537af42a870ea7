"""Small graphs from the builder, and what they give on the evaluator and on LiteRT."""

import numpy as np

from tensorkiln import pipeline
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Func, Return
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import Module, Tensor, element_of, shapes_agree, verify
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.text import parse, print_module


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def module_of(graph, *arrays, dynamic=()):
    """`dynamic` lists the axes of each input that the compiler is not told."""
    shapes = [[None if axis in dynamic else n for axis, n in enumerate(x.shape)] for x in arrays]
    types = [Tensor(shape, element_of(x.dtype)) for shape, x in zip(shapes, arrays)]
    function = Func.empty("main", types)
    function.body.block.append(Return([graph(*map(Expr, function.arguments)).value]))
    function.export(DEFAULT_SIGNATURE, [f"x{place}" for place in range(len(arrays))], ["y"])
    return Module.of(function)


def check(graph, right, *arrays, dynamic=()):
    """Asserts that `graph` gives `right`, as MLIR text too. Returns the converted module."""
    source = parse(print_module(module_of(graph, *arrays, dynamic=dynamic)))
    verify(source)
    module = source.clone()
    pipeline.compile_for(module)
    fed = {f"x{place}": x for place, x in enumerate(arrays)}
    reference = Evaluator(source)
    assert shapes_agree(reference.signatures[DEFAULT_SIGNATURE].outputs["y"].shape, right.shape)
    for engine in (reference, LiteRT(export_tflite(module).to_bytes())):
        np.testing.assert_allclose(engine(fed)["y"], np.asarray(right), 2e-5, 2e-5, strict=True)
    return module
