"""Uses of builtins at the edges of what devices take, beside the plain ones of tfl_cases."""

from support.tfl_cases import CASES, RELU, SAME, VALID, Graph, ints
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common import MirrorMode
from tensorkiln.ir import BOOL, I32, const

DEVICE_CASES = {cls: list(builders) for cls, builders in CASES.items()}


def each(classes, build, *variants):
    for cls in (getattr(tfl, name) for name in classes.split()):
        for variant in variants or [()]:
            DEVICE_CASES[cls].append(lambda g, cls=cls, v=variant: build(cls, g, *v))


def fixed(g, *shape):
    return const(g._draw(shape, 1, g.element), g.element)


def graphs(cls, element):
    """The cases of one class that LiteRT runs with this element, each as a whole model."""
    for build in DEVICE_CASES[cls]:
        g = Graph(element)
        op = build(g)
        if g.inputs and op.refusal() is None:
            yield g.finish(op)


def conv(op, g, batch, size, stride, padding, dilation):
    axis = 0 if op is tfl.Conv2D else 3
    filter = g.weights(3 if axis == 0 else 1, size, size, 3, axis=axis)
    steps = stride, stride, dilation, dilation
    return op(g(batch, 17, 17, 3), filter, g.bias(3), RELU, padding, *steps)


def ones(shape):
    return ints(*[1] * len(shape))


SHAPES = [((3,),), ((2, 3, 4),), ((2, 3, 4, 5),), ((2, 2, 3, 2, 3),)]
NONE = tfl.Activation.NONE
IMAGE = 1, 3, 4, 5
SIDES = [0, 0], [2, 1], [1, 2], [0, 0]

# fmt: off
each("Mul", lambda op, g, x, c: op(g(*x), fixed(g, *c)),
     ((1, 3, 1, 5), (2, 3, 4, 5)), ((2, 1, 1, 5), (1, 3, 4, 1)), ((2, 3, 4, 5), (4, 5)),
     ((3, 4), (3, 1)), ((3, 4), (2, 3, 4)), ((2, 3, 4), (4,)), ((4,), (4,)), ((3, 4), ()))
each("Sub", lambda op, g, x, y: op(g(*x), g(*y)),
     ((2, 1, 1, 5), (1, 3, 4, 1)), ((2, 2, 3, 4, 5), (2, 1, 3, 1, 5)))
each("Equal NotEqual Less Greater", lambda op, g: op(g(3, 5), g.scalar(1)))
each("PRelu", lambda op, g, *c: op(g(2, 3, 4, 5), fixed(g, *c)), (5,), (3, 4, 5))
each("Softmax", lambda op, g, shape: op(g(*shape)), *SHAPES)
each("Mean ReduceMax", lambda op, g, shape, axes: op(g(*shape), ints(*axes), True),
     ((2, 3, 4, 5), (1, 2)), (IMAGE, (3,)), (IMAGE, (1, 3)), ((1, 4, 5), (2,)), ((3, 4, 5), (0,)),
     ((1, 5000, 1, 2), (1,)), ((2, 2, 3, 2, 3), (0, 2, 4)))
each("ArgMax ArgMin", lambda op, g: op(g(1, 10), const(1), I32))
each("Transpose", lambda op, g, shape, perm: op(g(*shape), ints(*perm)),
     ((2, 3, 4, 5), (3, 1, 0, 2)), ((2, 2, 3, 4, 5), (4, 1, 0, 3, 2)))
each("Unpack", lambda op, g: op(g(2, 3), 2, 0))
each("BatchToSpaceNd", lambda op, g: op(g(4, 2, 3, 2), ints(2, 2), ints([0, 0], [0, 0])))
each("Reshape", lambda op, g: op(g(6, 20), ints(2, 2, 3, 1, 2, 5)))
each("Concatenation", lambda op, g, count: op([g(1, 2, 3) for _ in range(count)], 1), (10,), (12,))
each("Concatenation Pack", lambda op, g, shape: op([fixed(g, *shape), g(*shape)], 0), *SHAPES)
each("Slice", lambda op, g, s: op(g(*s), ones(s), ints(*(n - 1 for n in s))), *SHAPES)
each("StridedSlice", lambda op, g, *steps: op(g(1, 6, 6, 3), ints(0, 1, 0, 0), ints(1, 6, 6, 3),
                                              ints(*steps)), (1, 2, 2, 1), (1, 1, 1, 2))
each("Pad", lambda op, g, shape: op(g(*shape), ints(*[[1, 2]] * len(shape))), *SHAPES)
each("MirrorPad", lambda op, g, mode: op(g(*IMAGE), ints(*SIDES), mode), *zip(MirrorMode))
each("Gather", lambda op, g, *ids: op(fixed(g, 6, 4), g.fed(ids, I32)), (1, 2, 0), ([1, 2],))
each("EmbeddingLookup", lambda op, g: op(g.fed([1, 2, 0], I32), fixed(g, 6, 4)))
each("ResizeBilinear ResizeNearestNeighbor",
     lambda op, g, size, centers: op(g(*IMAGE), ints(*size), False, centers),
     ((6, 8), True), ((12, 16), False), ((12, 16), True), ((9, 12), False))
each("Conv2D DepthwiseConv2D", conv,
     (2, 3, 1, SAME, 1), (1, 4, 4, VALID, 1), (1, 7, 4, SAME, 1), (1, 3, 2, SAME, 2))
each("Conv2D", lambda op, g, stride: op(g(1, 6, 6, 6), g.weights(9, 3, 3, 2, axis=0), g.bias(9),
                                        stride_h=stride, stride_w=stride), (1,), (2,))
each("DepthwiseConv2D", lambda op, g, size: op(g(1, 4, 4, 9), g.weights(1, size, size, 18, axis=3),
                                               g.bias(18), depth_multiplier=2), (1,), (3,))
each("MaxPool2D AveragePool2D",
     lambda op, g, k, s, padding: op(g(2, 17, 17, 3), k, k, s, s, padding),
     (4, 4, VALID), (7, 4, SAME), (9, 1, SAME))
each("TransposeConv",
     lambda op, g, padding, size: op(ints(2, size, size, 3), g.weights(3, 3, 3, 2, axis=0),
                                     g(2, 3, 3, 2), g.bias(3), RELU, padding, 2, 2),
     (SAME, 6), (VALID, 7), (SAME, 5))
each("TransposeConv", lambda op, g, n: op(ints(1, 2 * n, 2 * n, 3), g.weights(3, 3, 3, 2, axis=0),
                                          g(1, n, n, 2), g.bias(3), NONE, SAME, 2, 2), (3,), (4,))
each("FullyConnected", lambda op, g, *shape: op(g(*shape), g.weights(3, 8), g.bias(3)),
     (1, 2, 4), (8,), (2, 3, 4, 8))
each("BatchMatMul", lambda op, g, *batch: op(fixed(g, *batch, 3, 4), g(*batch, 4, 5)),
     (2, 2), (2, 2, 2))
each("BatchMatMul", lambda op, g, x, c: op(g(*x), fixed(g, *c), False, True),
     ((2, 3, 4), (2, 5, 4)), ((2, 3, 3, 4), (3, 5, 4)), ((2, 3, 4), (5, 4)))
each("BatchMatMul", lambda op, g, adj: op(x := g(2, 4, 4), x, False, adj), (False,), (True,))
each("Sub Maximum Mul Less", lambda op, g: op(x := g(3, 4), x))
each("Add", lambda op, g: op(g(2, 3, 4, 5), g(3, 4, 5)))
each("SelectV2", lambda op, g, s: op(g(*s, element=BOOL), g(*s), g.scalar(2)), *SHAPES[:3])
each("SelectV2", lambda op, g: op(g(2, 3, element=BOOL), fixed(g, 2, 3), g(2, 3)))
each("SelectV2", lambda op, g: op(g(2, 1, 4, element=BOOL), g.scalar(2), g(2, 3, 4)))
each("Slice", lambda op, g: op(g(3, 5), ints(1, 1), ints(2, 3)))
each("Gather", lambda op, g: op(g(2, 6, 4), ints(5, 0, 1), 1))
# fmt: on
