"""Serves converted functions in TensorFlow, and runs TensorFlow's own passes."""

import json
import subprocess
import sys

import numpy as np
import tensorflow as tf

import tensorkiln
from support.oracle import assert_close


def traced(function, *inputs, shapes=None):
    """A tf.function whose arguments are x0, x1, ... and whose results are y0, y1, ..."""
    shapes = shapes or [np.shape(x) for x in inputs]
    specs = [
        tf.TensorSpec(shape, tf.constant(x).dtype, f"x{place}")
        for place, (x, shape) in enumerate(zip(inputs, shapes))
    ]

    def named(*arguments):
        return {f"y{place}": y for place, y in enumerate(tf.nest.flatten(function(*arguments)))}

    return tf.function(named, input_signature=specs, autograph=False)


def served(result, folder):
    """The default signature of a conversion in TensorFlow, from arrays to a list of arrays."""
    result.save(folder)
    loaded = tf.saved_model.load(str(folder))

    def call(*arrays):
        fed = {f"x{place}": tf.constant(x) for place, x in enumerate(arrays)}
        outputs = loaded.signatures["serving_default"](**fed)
        return [outputs[f"y{place}"].numpy() for place in range(len(outputs))]

    return call


def check_served(folder, function, *inputs, shapes=None, also=()):
    """Assert that the SavedModel gives what `function` gives. Returns the report."""
    result = tensorkiln.convert(traced(function, *inputs, shapes=shapes), to="saved-model")
    call = served(result, folder)
    for arrays in (inputs, *also):
        expected = tf.nest.flatten(function(*map(tf.constant, arrays)))
        for place, (got, right) in enumerate(zip(call(*arrays), expected, strict=True)):
            assert_close(np.asarray(got), np.asarray(right), f"y{place}", 1e-4, 1e-5)
    return result.report


_RUN_PASSES = """
import json, sys, tensorflow as tf
run = tf.mlir.experimental.run_pass_pipeline
json.dump([run(text, pipeline, False) for text, pipeline in json.load(sys.stdin)], sys.stdout)
"""


def after_upstream_passes(jobs):
    """The text after each `(text, pipeline)`. A pass may abort, so they get their own process."""
    command = [sys.executable, "-c", _RUN_PASSES]
    done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)
