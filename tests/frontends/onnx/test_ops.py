"""What ONNX's node tests leave out: older opsets, dynamic sizes and rare attributes."""

import numpy as np
import pytest

from support.onnx_models import check, check_node, floats, model_of
from tensorkiln.frontends.onnx import import_proto


def ints(*numbers):
    return np.array(numbers, np.int64)


@pytest.mark.parametrize(
    ("op", "opset", "attributes"),
    [
        ("Softmax", 11, {}),
        ("Softmax", 13, {"axis": 1}),
        ("LogSoftmax", 11, {"axis": 2}),
        ("Hardmax", 11, {"axis": 1}),
        ("Clip", 7, {"min": -0.5}),
        ("Pad", 7, {"pads": [0, 0, 1, -1, 0, 0, 2, 1], "value": 1.5}),
        ("Pad", 10, {"pads": [0, 0, 1, 2, 0, 0, 3, 1], "mode": "edge"}),
        ("Slice", 9, {"starts": [1, -3], "ends": [2**63 - 1, -1], "axes": [1, 3]}),
        ("ReduceMean", 11, {"axes": [-1, 1], "keepdims": 0}),
        ("Unsqueeze", 11, {"axes": [-1, 0]}),
        ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
        ("Dropout", 7, {"ratio": 0.3}),
        ("MaxPool", 12, {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ("LpPool", 18, {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1, "p": 3}),
    ],
)
def test_an_op_is_read_by_its_opset(op, opset, attributes):
    check_node(op, [floats(2, 3, 4, 5)], opset=opset, **attributes)


def test_attributes_that_became_inputs():
    check_node("TopK", [floats(3, 5)], 2, opset=9, k=2, axis=0)
    check_node("Split", [floats(3, 5)], 2, opset=11, split=[1, 4], axis=-1)


@pytest.mark.parametrize("scales", [(2, 3), (0.6, 0.7), (1, 2), (1.5, 0.5)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize(scales, mode):
    x, scales = floats(1, 2, 5, 10), np.float32([1, 1, *scales])
    check_node("Resize", [x, scales], opset=10, mode=mode)
    check_node("Resize", [x, None, scales], opset=13, mode=mode)


@pytest.mark.parametrize("pad", [{"pads": [1, 0, 2, 1]}, {"auto_pad": "SAME_LOWER"}])
def test_grouped_convolutions(pad):
    x, common = floats(1, 4, 5, 6), {"group": 2, "strides": [2, 1], **pad}
    check_node("Conv", [x, floats(6, 2, 3, 2), floats(6)], **common)
    check_node("ConvTranspose", [x, floats(4, 3, 3, 2), floats(6)], **common)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_lengths(op, gates, attributes, direction):
    n, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    weights = [floats(n, gates * 4, 2), floats(n, gates * 4, 4), floats(n, gates * 8)]
    inputs = [floats(5, 3, 2), *weights, np.int32([5, 2, 3]), *floats(states, n, 3, 4)]
    inputs += [floats(n, 12)] * (op == "LSTM")
    check_node(op, inputs, 1 + states, hidden_size=4, direction=direction, **attributes)


def test_recurrent_activations_take_their_parameters_in_turn():
    inputs = [floats(4, 2, 3), floats(1, 8, 3), floats(1, 8, 2)]
    parameters = {"activation_alpha": [0.3, 0.1], "activation_beta": [0.4]}
    names = ["HardSigmoid", "Tanh", "LeakyRelu"]
    check_node("LSTM", inputs, 3, hidden_size=2, activations=names, **parameters)


def test_einsum_of_three_with_an_implicit_result():
    check_node("Einsum", [floats(2, 3), floats(3, 4), floats(4, 5)], fed=3, equation="kj,jb,ba")


SHAPES = """
g (float[batch, length, 8] x, float[batch, length] mask) => (float[?, ?, ?, ?] y) {
    shape = Shape(x)
    batch = Gather(shape, zero)
    length = Gather(shape, one)
    width = Gather(shape, two)
    depth = Div(width, two)
    b = Unsqueeze(batch, first)
    t = Unsqueeze(length, first)
    d = Unsqueeze(depth, first)
    split = Concat<axis = 0>(b, t, rest, d)
    heads = Reshape(x, split)
    wanted = Concat<axis = 0>(rest, t, d, d)
    is_kept = Equal(wanted, minus)
    filled = Where(is_kept, ones, wanted)
    column = Unsqueeze(mask, last)
    spread = Expand(column, filled)
    y = MatMul(heads, spread)
}"""


def test_shape_arithmetic_keeps_symbols():
    scalars = dict(zip(["zero", "one", "two", "minus"], ints(0, 1, 2, -1)))
    vectors = {"first": ints(0), "rest": ints(-1), "last": ints(2, 3), "ones": ints(1, 1, 1, 1)}
    model = model_of(SHAPES, **scalars, **vectors)
    main = import_proto(model).body.block.first
    assert main.returned[0].dims == (*main.arguments[0].dims[:2], 2, 4)
    check(model, *({"x": floats(n, t, 8), "mask": floats(n, t)} for n, t in [(1, 3), (2, 5)]))


def test_fixed_inputs_fold_all_shape_arithmetic():
    model = model_of("g (float[n, m, 1] x) => (float[?] y) { s = Squeeze(x) y = Relu(s) }")
    check(model, {"x": floats(1, 3, 1)}, inputs={"x": (1, 3, 1)})


def test_windows_on_dynamic_sizes():
    model = model_of(
        """g (float[n, 2, h, w] x) => (float[?, ?, ?, ?] y) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, kernel)
            b = ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2]>(a, kernel)
            c = Pad<mode = "reflect">(b, pads)
            d = Resize<mode = "linear">(c, , scales)
            y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(d)
        }""",
        kernel=floats(2, 2, 3, 3),
        pads=ints(0, 0, 1, 2, 0, 0, 2, 0),
        scales=np.float32([1, 1, 2, 1.5]),
    )
    check(model, {"x": floats(1, 2, 7, 8)}, {"x": floats(2, 2, 10, 5)}, atol=1e-4)


def test_a_group_norm_that_was_exported_as_an_instance_norm():
    model = model_of(
        """g (float[2, 6, 3, 3] x) => (float[2, 6, 3, 3] y) {
            grouped = Reshape(x, groups)
            normalized = InstanceNormalization(grouped, gain, bias)
            shape = Shape(x)
            y = Reshape(normalized, shape)
        }""",
        groups=ints(0, 3, -1),
        gain=floats(3),
        bias=floats(3),
    )
    assert "nn.group_norm" in {op.name for op in import_proto(model).walk()}
    check(model, {"x": floats(2, 6, 3, 3)})
