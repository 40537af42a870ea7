import pytest

from support.tfl_cases import ELEMENTS, Graph, ints
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import C128, F32, I32, I64, const

REFUSED = {
    "does not take i64, only f32, i32": lambda g: tfl.Pow(g(2, element=I64), g(2, element=I64)),
    "rank 5 at most, not 7": lambda g: tfl.BatchMatMul(g(*[1] * 7), g(1, 1)),
    "rank 1 or more, not 0": lambda g: tfl.Softmax(g()),
    "'axes' must be i32, not i64": lambda g: tfl.Sum(g(2), const([0], I64)),
    "differ in type": lambda g: tfl.Add(g(2), g(2, element=I32)),
    "enlarge its input": lambda g: tfl.PRelu(g(1, 2), g(3, 2)),
    "does not make complex<f64>": lambda g: tfl.Cast.to(g(2), C128),
    "are not adjacent": lambda g: tfl.ReverseV2(g(2, 2, 2), ints(0, -1)),
    "powers of two": lambda g: tfl.RFFT2D(g(3, 3), ints(4, 6)),
    "without gaps": lambda g: tfl.SegmentSum(g(2, 2), ints(0, 2)),
    "both align corners": lambda g: tfl.ResizeBilinear(g(1, 2, 2, 1), ints(3, 3), True, True),
    "makes rank 4 at most": lambda g: tfl.SparseToDense(ints([0] * 5), ints(*[1] * 5), g(1), g()),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_names_the_op_and_the_cause_where_litert_refuses(cause):
    graph = Graph(F32)
    graph.finish(REFUSED[cause](graph)).op.loc = "block/layer"
    with pytest.raises(ModelError, match=f"{graph.op.name} at 'block/layer': .*{cause}"):
        verify_runtime_support(graph.module)
    with pytest.raises((RuntimeError, ValueError)):
        graph.actual()


def test_lets_pass_what_only_the_default_delegate_runs():
    graph = Graph(F32)
    graph.finish(tfl.BatchMatMul(graph(*[2] * 6), graph(2, 2)))
    verify_runtime_support(graph.module)
    graph.assert_agrees(xnnpack=True)


def test_integers_without_a_scale_are_not_taken_for_quantized_ones():
    graph = Graph(ELEMENTS["i8"])
    graph.finish(tfl.Add(graph(2), graph(2)))
    with pytest.raises(ModelError, match=r"does not take i8, only .*qi8"):
        verify_runtime_support(graph.module)
