"""Holds the StableHLO export of a Python function of tensors against TensorFlow itself."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import assert_close, traced
from support.xla import run_on_xla
from tensorkiln import pipeline
from tensorkiln.backends.stablehlo.writer import export_text, name_entries
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.text import parse


def exported(source):
    module = source.clone()
    pipeline.compile_for(module, "stablehlo")
    name_entries(module)
    return export_text(module)


def check(function, *inputs, shapes=None, also=(), tolerance=1e-5):
    """Assert that XLA, and the evaluator on the written text, give what TensorFlow gives."""
    text = exported(traced(function, *inputs, shapes=shapes))
    evaluator = Evaluator(parse(text.decode()))
    for arrays in (inputs, *also):
        expected = tf.nest.flatten(function(*map(tf.constant, arrays)))
        answers = {
            "XLA": run_on_xla(text, *arrays),
            "the evaluator": evaluator.call("main", list(map(np.asarray, arrays))),
        }
        for name, outputs in answers.items():
            for place, (got, right) in enumerate(zip(outputs, expected, strict=True)):
                what = f"output {place} of {name}"
                assert_close(got, np.asarray(right), what, tolerance, tolerance)
    return text.decode()


def refusal(function, *inputs, shapes=None):
    with pytest.raises(ModelError) as raised:
        exported(traced(function, *inputs, shapes=shapes))
    return str(raised.value)
