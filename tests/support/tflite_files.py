"""Builds small modules of tfl ops, and runs and edits .tflite files through LiteRT's own code."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import F32, Module, Op, Tensor


def floats(*shape):
    return Tensor(shape, F32)


def function(build, key="serving_default", **inputs):
    """A signature with `inputs`' types. `build` gives an op, or its outputs by name."""
    func = Func.empty(key, inputs.values())
    outputs = build(*func.arguments)
    if isinstance(outputs, Op):
        outputs = {f"y{result.index or ''}": result for result in outputs.results}
    func.body.block.append(Return(list(outputs.values())))
    func.export(key, list(inputs), list(outputs))
    return func


def exported(build, **inputs):
    return export_tflite(Module.of(function(build, **inputs))).to_bytes()


def interpreter(data, xnnpack=False):
    resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=data, experimental_op_resolver_type=resolver)


def run(data, key=None, *, xnnpack=False, **inputs):
    return interpreter(data, xnnpack).get_signature_runner(key)(**inputs)


def run_seeded(data, calls=2):
    """The name and bytes of subgraph 0's outputs, in order, on seeded inputs."""
    loaded, random, outputs = interpreter(data, xnnpack=True), np.random.default_rng(0), []
    loaded.allocate_tensors()
    for _ in range(calls):
        for each in loaded.get_input_details():
            top = 100 if each["quantization"][0] else 1
            values = random.uniform(0, top, each["shape"])
            loaded.set_tensor(each["index"], values.astype(each["dtype"]))
        loaded.invoke()
        for each in loaded.get_output_details():
            outputs.append((each["name"], loaded.get_tensor(each["index"]).tobytes()))
    return outputs


def unpack(data):
    return schema.ModelT.InitFromPackedBuf(bytearray(data))


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def make(table, **fields):
    """An object of LiteRT's schema: `make("Tensor", shape=[1])`."""
    made = getattr(schema, f"{table}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def add_buffer(model, data):
    model.buffers.append(make("Buffer", data=np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def metadata(model):
    entries = model.metadata or []
    return {each.name.decode(): bytes(model.buffers[each.buffer].data) for each in entries}
