"""Holds the executor against the evaluator."""

import numpy as np

from support.mlir import run_passes, seeded_inputs
from tensorkiln.evaluate import Evaluator
from tensorkiln.runtime.executor import Executor
from tensorkiln.text import parse, print_module


def assert_executes(source, lowered, inputs=None, calls=2, threads=1):
    """Assert that `lowered`, printed and parsed again, gives what `source` does, call by call."""
    evaluator = Evaluator(source)
    executor = Executor(parse(print_module(lowered)), threads)
    assert evaluator.signatures.keys() == executor.signatures.keys()
    for call in range(calls):
        for key, signature in evaluator.signatures.items():
            arrays = seeded_inputs(signature, call) if inputs is None else inputs
            right = evaluator(dict(zip(signature.inputs, arrays)), key).values()
            for got, expected in zip(executor.entry(key)(*arrays), right, strict=True):
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
                if got.dtype.kind in "biuO":
                    np.testing.assert_array_equal(got, expected)
                else:
                    np.testing.assert_allclose(got, expected, 1e-4, 1e-5)


def assert_runs_after(text, *flags, inputs=None):
    """The same, for the passes `flags`. Returns the lowered module."""
    lowered = run_passes(text, *flags)
    assert_executes(run_passes(text), lowered, inputs)
    return lowered
