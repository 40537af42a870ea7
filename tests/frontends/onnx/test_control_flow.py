import numpy as np

from support.onnx_models import check, floats, model_of
from tensorkiln.frontends.onnx import import_proto

ONE, ZERO = np.float32(1), np.float32(0)


def test_branches_read_outer_values():
    model = model_of(
        """g (float[3] x) => (float[?] y) {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a () => (float[3] z) { z = Mul(x, total) },
                else_branch = b () => (float[6] z) { z = Concat<axis = 0>(x, w) }>
        }""",
        zero=ZERO,
        w=floats(3),
    )
    check(model, {"x": np.float32([1, 2, 3])}, {"x": np.float32([1, 2, -4])})


def test_a_branch_that_is_never_taken_may_hold_anything():
    model = model_of(
        """g (float[n, 1] x) => (float[?] y) {
            width = Shape<start = 1>(x)
            is_one = Equal(width, one)
            y = If(is_one) <
                then_branch = a () => (float[?] z) { z = Squeeze(x, one) },
                else_branch = b () => (float[?] z) { z = local.Missing(x) }>
        }""",
        one=np.int64([1]),
    )
    assert import_proto(model).body.block.first.returned[0].shape == (None,)


def test_a_while_loop_whose_state_and_rows_grow():
    model = model_of(
        """g (float[2] x, float limit) => (float[?] last, float[?] totals) {
            last, totals = Loop(most, yes, x) <
                body = b (int64 i, bool go, float[?] state) => (bool more, float[?] next, float t) {
                    next = Concat<axis = 0>(state, x)
                    t = ReduceSumSquare<keepdims = 0>(next)
                    more = Less(t, limit)
                }>
        }""",
        most=np.int64(6),
        yes=True,
    )
    check(model, *({"x": np.float32([1, 2]), "limit": np.array(n, "f")} for n in (1, 18, 99)))


def test_nested_counted_loops_with_rows_of_dynamic_size():
    model = model_of(
        """g (float[n] x) => (float[?] last, float[?, ?, ?] rows) {
            last, rows = Loop(three, yes, x) <
                body = outer (int64 i, bool go, float[?] a)
                    => (bool on, float[?] b, float[?, ?] r) {
                    on = Identity(go)
                    b, r = Loop(three, yes, a) <
                        body = inner (int64 j, bool g, float[?] c)
                            => (bool o, float[?] d, float[?] e) {
                            o = Identity(g)
                            k = Mul(i, j)
                            f = Cast<to = 1>(k)
                            d = Add(c, f)
                            e = Mul(d, x)
                        }>
                }>
        }""",
        three=np.int64(3),
        yes=True,
    )
    check(model, {"x": floats(2)}, {"x": floats(5)})


def test_a_loop_over_a_sequence_is_unrolled():
    model = model_of(
        """g (float[3, 2] x) => (float[?, ?] y) {
            parts = SplitToSequence<keepdims = 0>(x)
            count = SequenceLength(parts)
            empty = SequenceEmpty()
            all = Loop(count, yes, empty) <
                body = b (int64 i, bool go, seq(float) had) => (bool on, seq(float) has) {
                    on = Identity(go)
                    part = SequenceAt(parts, i)
                    has = SequenceInsert(had, part, zero)
                }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        }""",
        yes=True,
        zero=np.int64(0),
    )
    check(model, {"x": floats(3, 2)})


def test_scan_along_other_axes_and_directions():
    model = model_of(
        """g (float[2] first, float[2, t] x) => (float[2] last, float[2, t] y) {
            last, y = Scan(first, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] state, float[2] item) => (float[2] next, float[2] row) {
                    next = Add(state, item)
                    row = Mul(next, state)
                }>
        }"""
    )
    check(model, *({"first": floats(2), "x": floats(2, t)} for t in (1, 4)))


def test_functions_take_attributes_and_call_each_other():
    model = model_of(
        """g (float[4] x) => (float[4] y) {
            a = local.Twice<slope = 0.5>(x)
            y = local.Leak(a)
        }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Twice <slope> (x) => (y) {
            a = local.Leak<alpha: float = @slope>(x)
            y = local.Leak<alpha: float = @slope>(a)
        }
        <domain: "local", opset_import: ["": 17]>
        Leak <alpha: float = 0.3> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }"""
    )
    check(model, {"x": np.float32([-2, -1, 0, 1])})
