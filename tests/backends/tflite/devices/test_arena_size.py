"""TFLite Micro starts in the stated arena, and leaves little of it unused."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import tensorkiln
from support.device_cases import graphs
from support.devices import micro_arena
from support.rules import RELU, SAME, t, w
from support.stateful_models import accumulating, branching, lstm
from support.tfl_cases import ELEMENTS, Graph, ints
from support.tflite_files import exported, floats, function
from support.vela_files import compile_with_vela
from tensorkiln.backends.tflite.devices.arena_size import arena_size
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.micro_kernels import Kernels, scratch_buffers
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import Module, const

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
(MICRO,) = find_targets(["micro"])


def size_of(data):
    return arena_size(import_tflite_bytes(data), data)


def assert_fits(data, spare=4096):
    size, used = size_of(data), sum(micro_arena(data))
    assert used <= size <= 1.1 * used + spare
    runtime.Interpreter.from_bytes(data, arena_size=size)


def converted(tmp_path, graph, shape, quantize, **options):
    (path := tmp_path / "m.tflite").write_bytes(
        exported(lambda x: {"y": graph(x)}, x=floats(*shape))
    )
    samples = np.random.default_rng(0).normal(size=(16, *shape)).astype(np.float32)
    return tensorkiln.convert(path, quantize=quantize, calibration=samples, **options).to_bytes()


def convolve(x):
    return t.Conv2D(x, w(64, 3, 3, 32), w(64), RELU, SAME)


def test_every_kernel_fits():
    for code in MICRO.ops.keys() - {"WHILE", "IF", "CALL_ONCE", "VAR_HANDLE"}:
        cls = tfl.BUILTINS[code]
        for element in (ELEMENTS[name] for name in ("f32", "qi8", "qi16")):
            if cls.kernel.accepts(element) and not code.endswith(("VARIABLE", "LSTM")):
                cases = (g for g in graphs(cls, element) if MICRO.supports(g.op))
                if g := next(cases, None):
                    assert_fits(export_tflite(g.module).to_bytes(), 8192)


@pytest.mark.parametrize(
    ("graph", "shape", "quantize"),
    [
        (convolve, (1, 4, 4, 32), "int4"),
        (lambda x: t.BatchMatMul(x, w(4, 48, 48)), (4, 3, 48), "int4"),
        (lambda x: t.BatchMatMul(x, w(4, 48, 48)), (4, 3, 48), "int16x8"),
        (lambda x: t.BatchMatMul(x, t.Tanh(x), True), (2, 64, 48), None),
        (lambda x: t.FullyConnected(x, w(2048, 4), w(2048)), (1, 4), "int16x8"),
    ],
)
def test_unpacked_and_transposed_operands_fit(tmp_path, graph, shape, quantize):
    assert_fits(converted(tmp_path, graph, shape, quantize, target="micro"))


def test_the_accumulators_of_an_int16_transposed_convolution_fit():
    g = Graph(ELEMENTS["qi16"])
    operands = ints(1, 32, 32, 3), g.weights(3, 3, 3, 2, axis=0), g(1, 16, 16, 2), g.bias(3)
    op = tfl.TransposeConv(*operands, RELU, SAME, 2, 2)
    assert_fits(export_tflite(g.finish(op).module).to_bytes())


@pytest.mark.parametrize("build", [branching, lambda: accumulating((64, 64)), lambda: lstm(128)])
def test_branches_and_state_fit(build):
    assert_fits(export_tflite(build()).to_bytes(), 6144)


def test_subgraphs_that_never_run_fit():
    main = function(lambda x: {"y": t.Tanh(x)}, x=floats(2))
    other = function(lambda x: {"y": t.Tanh(t.Abs(t.Tanh(x)))}, x=floats(4096))
    other.sym_name = "other"
    other.export("other", ["x"], ["y"])
    assert_fits(export_tflite(Module.of(main, other)).to_bytes())


def test_an_offline_plan_fits():
    model = schema.ModelT.InitFromPackedBuf(exported(lambda x: {"y": t.Tanh(x)}, x=floats(64)))
    model.buffers.append(schema.BufferT(data=np.int32([0, 0, 2, 0, 20000]).view(np.uint8)))
    model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(model.buffers) - 1)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    assert_fits(bytes(builder.Output()))


def test_the_scratch_tensor_of_a_file_that_vela_compiled_fits(tmp_path):
    def graph(x):
        return t.Mean(convolve(x), [1, 2])

    data = compile_with_vela(converted(tmp_path, graph, (1, 16, 16, 32), "int8", io_type="int8"))
    tensors = schema.ModelT.InitFromPackedBuf(data).subgraphs[0].tensors
    (scratch,) = (x.shape[0] for x in tensors if x.name.endswith(b"scratch"))
    assert 16384 < scratch < size_of(data) < scratch + 4096


def test_cmsis_nn_buffers_count():
    """The sizes are what CMSIS-NN's get_buffer_size functions return for these shapes."""
    g = Graph(ELEMENTS["qi8"])
    op = g.finish(tfl.DepthwiseConv2D(g(1, 5, 5, 8), g.weights(1, 5, 5, 8, axis=3), g.bias(8))).op
    assert [sum(scratch_buffers(op, each)) for each in Kernels] == [0, 400, 12400]
    assert size_of(export_tflite(g.module).to_bytes()) > 12400


def test_the_buffers_of_detection_postprocessing_fit():
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 9}
    options |= dict.fromkeys(("x_scale", "y_scale", "h_scale", "w_scale"), 1.0)
    attributes = {
        "custom_code": "TFLite_Detection_PostProcess",
        "custom_option": bytes(flexbuffers.Dumps(options)),
    }

    def graph(boxes, scores):
        types = floats(1, 5, 4), floats(1, 5), floats(1, 5), floats(1)
        op = tfl.Custom.build([boxes, scores, const(w(200, 4))], attributes, types)
        return dict(zip("abcd", op.results))

    assert_fits(exported(graph, boxes=floats(1, 200, 4), scores=floats(1, 200, 10)))
