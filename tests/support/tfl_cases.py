"""A few uses of every builtin, each written once for all element types."""

import numpy as np

from support.tflite_files import run
from tensorkiln import ir
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common import MirrorMode
from tensorkiln.dialects.func import Func, Return
from tensorkiln.dialects.tfl import Activation, Padding
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import BOOL, F32, I8, I16, I32, I64, U8, Module, Quantized, Tensor, const

ELEMENTS = {
    **{str(x): x for x in (F32, ir.F16, ir.F64, I8, I16, I32, I64, U8, ir.U16, ir.U32, ir.U64)},
    "bool": BOOL,
    "c64": ir.C64,
    "c128": ir.C128,
    "string": ir.STRING,
    "qi8": Quantized(I8, 1 / 32, -3),
    "qui8": Quantized(U8, 1 / 32, 125),
    "qi16": Quantized(I16, 1 / 4096),
}


class Graph:
    """Makes the operands of one op, of the element type under test, and runs it both ways."""

    def __init__(self, element):
        self.element, self.inputs = element, {}
        self.function = Func.empty("main", ())
        self._random = np.random.default_rng(0)

    def __call__(self, *shape, low=-3, element=None):
        return self.fed(self._draw(shape, low, element or self.element), element or self.element)

    def fed(self, array, element):
        self.inputs[f"x{len(self.inputs)}"] = array = np.asarray(array, element.dtype)
        return self.function.body.block.add_argument(Tensor(array.shape, element))

    def scalar(self, number):
        return const(self._held(np.array(number), self.element), self.element)

    def weights(self, *shape, axis=None):
        if not isinstance(self.element, Quantized):
            return const(self._draw(shape, -3, self.element))
        if self.element.storage is U8:
            self._weights = self.element
        elif axis is None:
            self._weights = Quantized(I8, 1 / 40)
        else:
            self._weights = Quantized(I8, (2 + np.arange(shape[axis])) / 64, axis=axis)
        return const(self._draw(shape, -3, self._weights), self._weights)

    def bias(self, size):
        element = self.element
        if isinstance(element, Quantized):
            scales, storage = element.scales * self._weights.scales, element.storage
            element = Quantized(
                I64 if storage is I16 else I32, scales, axis=0 if scales.ndim else None
            )
        return const(self._draw((size,), -3, element), element)

    def state(self, *shape):
        return tfl.Variable.build((), {}, [Tensor(shape, self.element)]).result

    def _draw(self, shape, low, element):
        numbers = self._random.uniform(0 if "ui" in str(element) and low < 0 else low, 3.9, shape)
        return self._held(numbers * (1 + 0.5j) if element.is_complex else numbers, element)

    def _held(self, numbers, element):
        if isinstance(element, Quantized):
            return element.quantize(numbers)
        if element is ir.STRING:
            return np.asarray(np.round(numbers).astype("S")).astype(object)
        return np.asarray(numbers > 0.5 if element is BOOL else numbers).astype(element.dtype)

    def finish(self, op):
        """Makes `op` the whole model, with the result scales that its trait calls for."""
        self.op = op
        self.function.body.block.append(Return(op.results))
        self.function.export("main", list(self.inputs), [f"y{x.index}" for x in op.results])
        self.module = Module.of(self.function)
        result = op.results[0]
        if isinstance(result.element, Quantized) and not isinstance(op, tfl.Quantize):
            result.type = result.tensor.with_element(self._result_element(op))
        return self

    def _result_element(self, op):
        storage, trait = self.element.storage, op.quant
        if isinstance(trait, tfl.FixedScale):
            if storage is I16:
                return Quantized(I16, 1 / 32768)
            return Quantized(storage, trait.scale, trait.zero_point + 128 * (storage is U8))
        if trait is None or isinstance(trait, tfl.SameScale):
            return self.element
        op.result.type = op.result.tensor.with_element(F32)
        reach = np.abs(self.expected()[0]).max() + 0.1
        return Quantized(
            storage, np.float32(reach / 2 ** (storage.bits - 1)), 128 * (storage is U8)
        )

    def expected(self):
        return list(Evaluator(self.module)(self.inputs).values())

    def actual(self, xnnpack=False):
        outputs = run(export_tflite(self.module).to_bytes(), xnnpack=xnnpack, **self.inputs)
        return [outputs[f"y{result.index}"] for result in self.op.results]

    def assert_agrees(self, xnnpack=False):
        for result, actual, expected in zip(self.op.results, self.actual(xnnpack), self.expected()):
            element = result.element
            assert ir.shapes_agree(result.shape, actual.shape)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if self.op.is_random:
                continue
            if isinstance(element, Quantized):
                # Copies are exact. Arithmetic is right to a step of 8 bits, whatever the width.
                copies = isinstance(self.op, tfl.Movement) and not hasattr(self.op, "size")
                steps = 0 if copies else 2 ** (element.storage.bits - 8)
                np.testing.assert_allclose(actual.astype(int), expected.astype(int), 0, steps)
            elif element.is_float or element.is_complex:
                tolerance = 4e-3 if element is ir.F16 else 2e-5
                np.testing.assert_allclose(actual, expected, tolerance, tolerance)
            else:
                np.testing.assert_array_equal(actual, expected)


RELU, RELU6, SAME, VALID = Activation.RELU, Activation.RELU6, Padding.SAME, Padding.VALID
CASES = {}  # For each class, functions that build one op from a Graph.


def uses(classes, *builders):
    for cls in (getattr(tfl, name) for name in classes.split()):
        CASES.setdefault(cls, []).extend((lambda g, b=b, cls=cls: b(cls, g)) for b in builders)


def ints(*numbers):
    return const(list(numbers))


def lstm(op, g, input, *, full, **options):
    """A full one has peepholes, a projection and layer norm; the other no input gate."""
    width = 2 if full else 4

    def gates(*shape):
        return [g.weights(*shape) if full or gate else None for gate in range(4)]

    def extras(count, *shape):
        return [g.weights(*shape) if full else None for _ in range(count)]

    weights = *gates(4, 3), *gates(4, width), *extras(3, 4), *gates(4)
    projection, states = (*extras(1, 2, 4), *extras(1, 2)), (g.state(2, width), g.state(2, 4))
    return op(input, *weights, *projection, *states, *extras(4, 4), **options)


def rnn(op, g, input, **options):
    return op(input, g.weights(4, 3), g.weights(4, 4), g.weights(4), g.state(2, 4), **options)


def boxes(g):
    corners = [[0, 0, 1, 1], [0, 0.1, 1, 1.1], [1, 1, 0, 0.5], [0, 5, 1, 6], [0, 5.6, 1, 7]]
    return g.fed(corners, g.element), g.fed([0.9, 0.8, 0.7, 0.2, 0.6], F32)


# fmt: off
uses("Abs Neg Sign Floor Ceil Round Square Exp Sin Cos LogicalNot Tanh Logistic Elu Relu Relu6 "
     "ReluN1To1 Relu0To1 HardSwish Gelu Real Imag ComplexAbs Softmax LogSoftmax L2Normalization "
     "ZerosLike ShapeOf Rank Where MatrixDiag Dequantize", lambda op, g: op(g(3, 5)))
uses("Sqrt Rsqrt Log", lambda op, g: op(g(3, 5, low=1)))
uses("LeakyRelu", lambda op, g: op(g(3, 5), 0.25))
uses("Gelu", lambda op, g: op(g(3, 5), approximate=True))
uses("Softmax", lambda op, g: op(g(2, 3, 5), beta=0.5))
uses("ShapeOf", lambda op, g: op(g(3, 5), I64))
uses("Add Sub Mul Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater "
     "GreaterEqual LogicalAnd LogicalOr BitwiseXor",
     lambda op, g: op(g(3, 5), g(3, 5)), lambda op, g: op(g(2, 1, 5), g(3, 1)))
uses("Add Sub Mul", lambda op, g: op(g(3, 5), g(5), RELU6))
uses("Div FloorDiv FloorMod Pow RightShift",
     lambda op, g: op(g(3, 5, low=0), g(3, 5, low=1)),
     lambda op, g: op(g(3, 5, low=0), g(5, low=1)))
uses("Div FloorDiv FloorMod", lambda op, g: op(g(3, 5), g(3, 5, low=1)))
uses("PRelu", lambda op, g: op(g(3, 5), g(3, 5)), lambda op, g: op(g(2, 3, 5), g(1, 5)))
uses("Atan2", lambda op, g: op(g(3, 5), g(3, 5)))
uses("AddN", lambda op, g: op([g(3, 5), g(3, 5), g(3, 5)]))
uses("Select SelectV2", lambda op, g: op(g(3, 5, element=BOOL), g(3, 5), g(3, 5)))
uses("Select", lambda op, g: op(g(3, element=BOOL), g(3, 5), g(3, 5)))
uses("SelectV2", lambda op, g: op(g(5, element=BOOL), g(3, 1), g(2, 1, 5)))
uses("Cast", *(lambda op, g, to=to: op.to(g(3, 5), to) for to in (F32, I32, BOOL)))
uses("Bitcast", lambda op, g: op.to(g(3, 4), U8))
uses("Quantize", lambda op, g: op.to(g(3, 5), Quantized(I8, 0.03125, 5)))
uses("FakeQuant", lambda op, g: op(g(3, 5), -1.0, 2.5), lambda op, g: op(g(3, 5), -2.0, 2.0, 4))
uses("Bucketize", lambda op, g: op(g(3, 5), (-1.0, 0.0, 2.0)))

uses("Sum Mean ReduceMax ReduceMin ReduceAll ReduceAny",
     lambda op, g: op(g(2, 3, 4), ints(0, -1)), lambda op, g: op(g(1, 3, 4, 2), ints(1, 2), True))
uses("ReduceProd", lambda op, g: op(g(3, 2), ints(1)), lambda op, g: op(g(2, 3), ints(0), True))
uses("Cumsum", lambda op, g: op(g(3, 4), const(1)), lambda op, g: op(g(3, 4), const(0), True, True))
uses("ArgMax ArgMin", lambda op, g: op(g(3, 5), const(-1)),
     lambda op, g: op(g(3, 5), const(0), I32))
uses("TopKV2", lambda op, g: op(g(3, 6), const(2)))
uses("Unique", lambda op, g: op(g(9)), lambda op, g: op(g(9), I64))

uses("Reshape", lambda op, g: op(g(2, 6), ints(3, -1)))
uses("ExpandDims", lambda op, g: op(g(2, 3), const(-1)))
uses("Squeeze", lambda op, g: op(g(1, 3, 1)), lambda op, g: op(g(1, 3, 1), (-1,)))
uses("Transpose", lambda op, g: op(g(2, 3, 4), ints(2, 0, 1)))
uses("Tile", lambda op, g: op(g(2, 3), ints(2, 3)))
uses("BroadcastTo", lambda op, g: op(g(3, 1), ints(2, 3, 4)))
uses("BroadcastArgs", lambda op, g: op(g.fed([3, 1], g.element), g.fed([2, 1, 4], g.element)))
uses("Pad", lambda op, g: op(g(2, 3), ints([1, 0], [2, 1])))
uses("PadV2", lambda op, g: op(g(2, 3), ints([1, 0], [2, 1]), g.scalar(2)))
uses("MirrorPad", *(lambda op, g, m=m: op(g(2, 3), ints([1, 0], [2, 1]), m) for m in MirrorMode))
uses("Dilate", lambda op, g: op(g(2, 3), ints(3, 2), g.scalar(1)))
uses("Pack Concatenation", *(lambda op, g, a=a: op([g(2, 3), g(2, 3)], a) for a in (0, -1)))
uses("Unpack", lambda op, g: op(g(2, 3), 3, -1))
uses("Split", lambda op, g: op(const(1), g(2, 6), 3))
uses("SplitV", lambda op, g: op(g(2, 6), ints(1, -1, 2), const(1), 3))
uses("Slice", lambda op, g: op(g(3, 5), ints(1, 2), ints(-1, 2)))
uses("StridedSlice",
     lambda op, g: op(g(3, 5), ints(0, 4), ints(3, 0), ints(2, -1), end_mask=2),
     lambda op, g: op(g(2, 3, 5), ints(0, 0, 1), ints(0, 0, 2), ints(1, 1, 1),
                      new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4),
     lambda op, g: op(g(3, 5), ints(1, 2), ints(2, 2), ints(1, 1), offset=True))
uses("DynamicUpdateSlice", lambda op, g: op(g(3, 5), g(2, 2), ints(2, 1)))
uses("Gather", lambda op, g: op(g(4), ints(3, 0)), lambda op, g: op(g(2, 4), ints([3], [0]), 1, 1))
uses("GatherNd", lambda op, g: op(g(2, 4, 3), ints([1, 3], [0, 0])))
uses("EmbeddingLookup", lambda op, g: op(ints(2, 0), g(4, 3)))
uses("ReverseV2", lambda op, g: op(g(2, 3), ints(1)))
uses("ReverseSequence", lambda op, g: op(g(2, 4), ints(3, 1), 1),
     lambda op, g: op(g(4, 3, 2), ints(2, 4), 0, 2))
uses("Fill", lambda op, g: op(ints(2, 3), g.scalar(2)))
uses("Range", lambda op, g: op(g.scalar(1), g.scalar(3), g.scalar(1)))
uses("OneHot", *(lambda op, g, a=a: op(ints(2, -1), const(3), g(), g(), a) for a in (0, -1)))
uses("ScatterNd", lambda op, g: op(ints([2], [0], [2]), g(3, 2), ints(4, 2)))
uses("SparseToDense", lambda op, g: op(ints([0, 1], [2, 0]), ints(3, 2), g(2), g()))
uses("SegmentSum", lambda op, g: op(g(3, 2), ints(0, 0, 1)))
uses("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
     lambda op, g: op(g(4, 2), ints(2, 0, 2, -1), const(4)))
uses("MatrixSetDiag", lambda op, g: op(g(2, 3, 4), g(2, 3)))

uses("SpaceToDepth DepthToSpace", lambda op, g: op(g(1, 2, 4, 8), 2))
uses("SpaceToBatchNd", lambda op, g: op(g(1, 3, 4, 2), ints(2, 2), ints([1, 0], [0, 2])),
     lambda op, g: op(g(1, 3, 2), ints(2), ints([1, 0])))
uses("BatchToSpaceNd", lambda op, g: op(g(4, 2, 3, 2), ints(2, 2), ints([1, 0], [0, 2])))
uses("ResizeBilinear ResizeNearestNeighbor",
     *(lambda op, g, flags=flags: op(g(1, 3, 4, 2), ints(5, 7), *flags)
       for flags in ((False, False), (True, False), (False, True))))
uses("AveragePool2D MaxPool2D L2Pool2D", lambda op, g: op(g(1, 5, 6, 2), 2, 3),
     lambda op, g: op(g(1, 5, 6, 2), 3, 2, 2, 3, SAME, RELU))
uses("LocalResponseNormalization", lambda op, g: op(g(1, 2, 2, 6), 2, 1.5, 0.25, 0.75))
uses("RFFT2D", lambda op, g: op(g(2, 3, 9), ints(4, 8)))
uses("FullyConnected", lambda op, g: op(g(2, 8), g.weights(3, 8), g.bias(3)),
     lambda op, g: op(g(2, 2, 8), g.weights(3, 8, axis=0), None, RELU, keep_num_dims=True))
uses("BatchMatMul", lambda op, g: op(g(2, 3, 4), g(4, 5)),
     lambda op, g: op(g(2, 1, 4, 3), g(3, 5, 4), True, True))
uses("Conv2D", lambda op, g: op(g(1, 5, 6, 2), g.weights(3, 2, 3, 2, axis=0), g.bias(3)),
     lambda op, g: op(g(1, 5, 6, 2), g.weights(3, 2, 3, 2, axis=0), g.bias(3), RELU, SAME, 2, 3),
     lambda op, g: op(g(1, 7, 6, 4), g.weights(2, 2, 3, 2, axis=0), g.bias(2), dilation_h_factor=2))
uses("DepthwiseConv2D",
     lambda op, g: op(g(1, 5, 6, 2), g.weights(1, 2, 3, 2, axis=3), g.bias(2), RELU6, SAME, 2, 2),
     lambda op, g: op(g(1, 5, 6, 2), g.weights(1, 2, 2, 4, axis=3), g.bias(4),
                      dilation_w_factor=2, depth_multiplier=2))
uses("TransposeConv",
     lambda op, g: op(ints(1, 4, 5, 3), g.weights(3, 2, 3, 2, axis=0), g(1, 3, 3, 2)),
     lambda op, g: op(ints(1, 6, 8, 3), g.weights(3, 3, 4, 2, axis=0), g(1, 3, 3, 2), g.bias(3),
                      RELU, SAME, 2, 3))
uses("Conv3D",
     lambda op, g: op(g(1, 4, 5, 6, 2), g.weights(2, 3, 2, 2, 3), g.bias(3), RELU, SAME, 2),
     lambda op, g: op(g(1, 4, 5, 6, 2), g.weights(2, 2, 2, 2, 3), dilation_h_factor=2, stride_w=2))
uses("Conv3DTranspose",
     lambda op, g: op(ints(1, 4, 3, 5, 3), g.weights(3, 2, 2, 3, 2), g(1, 2, 3, 3, 2), g.bias(3),
                      RELU, SAME, 2, 1, 2))

uses("LSTM", *(lambda op, g, full=full: lstm(op, g, g(2, 3), full=full) for full in (False, True)))
uses("UnidirectionalSequenceLSTM", lambda op, g: lstm(op, g, g(2, 5, 3), full=False, cell_clip=0.5),
     lambda op, g: lstm(op, g, g(5, 2, 3), full=True, time_major=True, proj_clip=6.0))
uses("RNN", lambda op, g: rnn(op, g, g(2, 3)))
uses("UnidirectionalSequenceRNN", lambda op, g: rnn(op, g, g(2, 3, 3)),
     lambda op, g: rnn(op, g, g(3, 2, 3), time_major=True, fused_activation_function=RELU))
uses("SVDF", lambda op, g: op(g(2, 3), g.weights(4, 3), g.weights(4, 5), g.weights(2),
                              g.state(2, 20), 2, RELU))
uses("NonMaxSuppressionV4", lambda op, g: op(*boxes(g), const(4), const(0.5), const(0.3)))
uses("NonMaxSuppressionV5",
     lambda op, g: op(*boxes(g), const(5), const(0.9), const(0.1), const(0.5)))
uses("RandomUniform RandomStandardNormal", lambda op, g: op(g.fed([2, 3], g.element), 1, 2))
uses("Multinomial", lambda op, g: op(g(2, 3), const(4), 1, 2))
# fmt: on
