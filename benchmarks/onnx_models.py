"""Writes a convolutional tfl function as ONNX Runtime likes it: NCHW, and QDQ on uint8."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import Op, Value

NCHW = 0, 3, 1, 2


def to_onnx(function: Func) -> bytes:
    """Its input is `x`; see `as_input`."""
    writer = _Writer()
    (x,), (y,) = function.arguments, function.returned
    writer.stored[x] = "x"
    for op in function.body.block:
        if op.constant is None and not op.is_terminator and not isinstance(op, tfl.Pad):
            writer.define(op)
    kind = TensorProto.UINT8 if quantized_element(x) else TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info("x", kind, [x.dim(axis) for axis in NCHW])]
    outputs = [helper.make_tensor_value_info(writer.real(y), TensorProto.FLOAT, y.shape)]
    graph = helper.make_graph(writer.nodes, "model", inputs, outputs, writer.weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def as_input(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(
        (x.view(np.uint8) ^ 128 if x.dtype == np.int8 else x).transpose(NCHW)
    )


class _Writer:
    def __init__(self) -> None:
        self.nodes, self.weights, self.stored = [], [], {}

    def node(self, kind: str, *inputs: object, **attributes: object) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array: object) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def convert(self, kind: str, name: str, value: Value) -> str:
        if (element := quantized_element(value)) is None:
            return name
        return self.node(
            kind, name, np.float32(element.scales), np.uint8(element.zero_points + 128)
        )

    def real(self, value: Value) -> str:
        return self.convert("DequantizeLinear", self.stored[value], value)

    def weight(self, value: Value, *order: int) -> object:
        array = value.array.transpose(order) if order else value.array
        if (element := quantized_element(value)) is None:
            return array
        zeros = element.zero_points.astype(array.dtype)
        return self.node("DequantizeLinear", array, np.float32(element.scales), zeros, axis=0)

    def define(self, op: Op) -> None:
        """A quantized result's range already is its activation's."""
        name = self.compute(op)
        low, high = getattr(op, "fused_activation_function", tfl.Activation.NONE).bounds
        if low is not None and not quantized_element(op.result):
            name = (
                self.node("Clip", name, *np.float32([low, high]))
                if high
                else self.node("Relu", name)
            )
        self.stored[op.result] = self.convert("QuantizeLinear", name, op.result)

    def compute(self, op: Op) -> str:
        match op:
            case tfl.Convolution(x, filter, bias):
                is_depthwise = isinstance(op, tfl.DepthwiseConv2D)
                order, group = ((3, 0, 1, 2), x.dim(3)) if is_depthwise else (NCHW, 1)
                weights = self.weight(filter, *order), *([self.weight(bias)] if bias else [])
                return self.windowed("Conv", op, *weights, group=group)
            case tfl.MaxPool2D():
                return self.windowed("MaxPool", op)
            case tfl.AveragePool2D(x) | tfl.Mean(x) if op.result.tensor.size == x.dim(3):
                return self.node("GlobalAveragePool", self.real(x))
            case tfl.FullyConnected(x):
                flat = self.node("Flatten", self.real(x))
                rows = self.convert("DequantizeLinear", self.convert("QuantizeLinear", flat, x), x)
                weights = map(self.weight, op.inputs[1:])
                return self.node("Gemm", rows, *weights, transB=1)
            case tfl.Reshape(x) if x.tensor.size == x.dim(-1):
                return self.node("Flatten", self.real(x))
            case tfl.Add(x, y):
                return self.node("Add", self.real(x), self.real(y))
            case tfl.Quantize(x) | tfl.Dequantize(x):
                return self.real(x)
            case tfl.Softmax(x):
                return self.node("Softmax", self.real(x))
        raise NotImplementedError(op)

    def windowed(self, kind: str, op: Op, *weights: object, **attributes: object) -> str:
        """A pad before it is folded in. Before a pool that holds only for values from a ReLU."""
        x, window = op.input, op.window
        pads = np.array(window.pads(x.shape[1:3]))
        if isinstance(x.op, tfl.Pad):
            x, pads = x.op.input, pads + x.op.paddings.array[1:3]
        attributes |= {"kernel_shape": window.sizes, "strides": window.strides}
        return self.node(kind, self.real(x), *weights, pads=pads.T.ravel().tolist(), **attributes)
