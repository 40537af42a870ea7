"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import tensorkiln
from tensorkiln.runtime.litert import LiteRT


def model_of(text, opset=17, **weights):
    """Parses a graph, and any functions after it, in ONNX's own syntax."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    tensors = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def floats(*shape):
    return np.random.standard_normal(shape).astype(np.float32)


def answers(model, inputs):
    """Runs it on ONNX Runtime."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source)
    names = [y.name for y in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs)))


def check(model, *calls, atol=1e-5, **options):
    """Converts it, and holds LiteRT to ONNX Runtime on each dict of inputs."""
    conversion = tensorkiln.convert(model, **options)
    engine = LiteRT(conversion.to_bytes())
    for inputs in calls:
        got = engine(inputs)
        for name, right in answers(model, inputs).items():
            assert (got[name].dtype, got[name].shape) == (right.dtype, right.shape), name
            np.testing.assert_allclose(got[name], right, 1e-4, atol, err_msg=name)
    return conversion


def check_node(op, inputs, outputs=1, opset=17, fed=1, atol=1e-5, **attributes):
    """Checks one op. The first `fed` inputs stay inputs, and None is an absent one."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs) if name}
    given = {name: arrays.pop(name) for name in names[:fed] if name}
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, op = op.rpartition(".")
    attributes = {name.removesuffix("_"): value for name, value in attributes.items()}
    model = model_of("g () => () {}", opset, **arrays)
    model.graph.node.append(onnx.helper.make_node(op, names, results, domain=domain, **attributes))
    for name, x in given.items():
        type = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, type, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    return check(model, given, atol=atol)
