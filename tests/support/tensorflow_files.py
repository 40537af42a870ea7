"""Writes TensorFlow's files, and holds their conversions against TensorFlow's own answers."""

from collections import Counter

import numpy as np
import tensorflow as tf

from support.oracle import assert_close, converted
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.tensorflow import import_graph_def, import_saved_model
from tensorkiln.ir import verify
from tensorkiln.runtime.litert import LiteRT

v1 = tf.compat.v1


def assert_answers(source, calls):
    """`calls` is a list of (signature, inputs, outputs), run in order on one loaded model.

    Returns how many ops of each name the converted module has.
    """
    verify(source)
    module = converted(source)
    file = export_tflite(module).to_bytes()
    engines = {
        "the imported graph": Evaluator(source),
        "the converted graph": Evaluator(module),
        "LiteRT": LiteRT(file, xnnpack=False),
        "XNNPACK": LiteRT(file),
    }
    for what, engine in engines.items():
        for number, (key, inputs, expected) in enumerate(calls):
            outputs = engine({name: np.asarray(x) for name, x in inputs.items()}, key)
            assert outputs.keys() == expected.keys()
            for name, right in expected.items():
                right = np.asarray(right, object if isinstance(right, bytes) else None)
                assert_close(outputs[name], right, f"{name}, call {number}, {what}", 1e-5, 1e-5)
    return Counter(op.name for op in module.walk())


def check_saved_model(folder, *calls):
    """Each call is a dict of inputs, or a signature's key and such a dict."""
    loaded, answered = tf.saved_model.load(str(folder)), []
    for call in calls:
        key, inputs = ("serving_default", call) if isinstance(call, dict) else call
        outputs = loaded.signatures[key](**{name: tf.constant(x) for name, x in inputs.items()})
        answered.append((key, inputs, {name: y.numpy() for name, y in outputs.items()}))
    return assert_answers(import_saved_model(folder), answered)


def save(folder, root=None, **signatures):
    """Each signature is a function and the specs of its arguments."""
    concrete = {
        key: tf.function(function, autograph=False).get_concrete_function(*specs)
        for key, (function, *specs) in signatures.items()
    }
    tf.saved_model.save(root or tf.Module(), str(folder), concrete)
    return folder


def write_graph(path, build):
    """A TF1 graph, with Switch and Merge for its control flow. `build` returns its outputs."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            for place, output in enumerate(tf.nest.flatten(build())):
                tf.identity(output, f"y{place}")
    finally:
        v1.enable_control_flow_v2()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return graph


def check_graph(path, build, *feeds):
    graph = write_graph(path, build)
    names = [op.name for op in graph.get_operations() if op.name[0] == "y" and "/" not in op.name]
    with v1.Session(graph=graph) as session:
        session.run(graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS))
        fetched = {name: f"{name}:0" for name in names}
        calls = [
            (None, feed, session.run(fetched, {f"{name}:0": x for name, x in feed.items()}))
            for feed in feeds
        ]
    return assert_answers(import_graph_def(path, {}, names), calls)
