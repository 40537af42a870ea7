"""Models from ONNX Runtime's quantizer, and its integer ops."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import tensorkiln
from support.onnx_models import answers, check, check_node, floats, model_of
from tensorkiln.dialects import tfl
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import Quantized
from tensorkiln.runtime.litert import LiteRT

NETWORK = """
g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, k1, b1)
    b = Relu(a)
    c = Conv<group = 4, pads = [1, 1, 1, 1]>(b, k2)
    d = Add(b, c)
    e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
    f = GlobalAveragePool(e)
    h = Flatten(f)
    y = Gemm<transB = 1>(h, w, b2)
}"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = ({"x": floats(1, 3, 8, 8)} for _ in range(16))

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("storage", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("format", ["QDQ", "QOperator"])
def test_a_statically_quantized_model_keeps_its_ranges(format, storage, tmp_path):
    weights = {"k1": floats(4, 3, 3, 3), "k2": floats(4, 1, 3, 3), "w": floats(5, 4)}
    onnx.save(model_of(NETWORK, b1=floats(4), b2=floats(5), **weights), tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path := tmp_path / "int8.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[format],
        activation_type=quantization.QuantType[storage],
        per_channel=True,
        reduce_range=True,  # Else ONNX Runtime's sums saturate on some processors.
    )
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}
    content = tensorkiln.convert(path).to_bytes()
    kinds = tfl.Conv2D | tfl.DepthwiseConv2D | tfl.FullyConnected
    layers = [op for op in import_tflite_bytes(content).walk() if isinstance(op, kinds)]
    assert [type(op.result.element) for op in layers] == [Quantized] * 3
    assert layers[-1].result.element.scales == pytest.approx(stored["y_scale"])
    x = {"x": floats(1, 3, 8, 8)}
    steps = (LiteRT(content)(x)["y"] - answers(path, x)["y"]) / stored["y_scale"]
    assert abs(steps).max() < 2.5


def test_a_dynamically_quantized_model_keeps_its_int8_weights(tmp_path):
    model = model_of(
        "g (float[n, 64] x) => (float[n, 128] y) { y = MatMul(x, w) }", w=floats(64, 128)
    )
    onnx.save(model, tmp_path / "float.onnx")
    path = tmp_path / "int8.onnx"
    quantization.quantize_dynamic(tmp_path / "float.onnx", path, reduce_range=True)
    assert len(check(path, {"x": floats(3, 64)}, atol=1e-4).to_bytes()) < 2 * 64 * 128


def stored(*shape, low=0, high=256, dtype=np.uint8):
    return np.random.randint(low, high, shape).astype(dtype)


def signed(*shape):
    return stored(*shape, low=-64, high=64, dtype=np.int8)


IN, OUT = (np.float32(0.03), np.uint8(120)), (np.float32(0.05), np.uint8(100))
UNIT = np.float32(1 / 256), np.uint8(0)


@pytest.mark.parametrize(
    ("op", "rest", "attributes"),
    [
        ("Sigmoid", UNIT, {}),
        ("LeakyRelu", OUT, {"alpha": 0.3}),
        ("Softmax", UNIT, {"opset_": 13, "axis": 1}),
        ("AveragePool", OUT, {"kernel_shape": [2, 2]}),
        ("Mul", (np.uint8([7, 130, 200, 90]), *IN, *OUT), {}),
    ],
)
def test_integer_ops_are_within_a_step(op, rest, attributes):
    check_node(f"com.microsoft.QLinear{op}", [stored(1, 3, 4, 4), *IN, *rest], atol=1, **attributes)


def test_integer_joins():
    x, y = stored(2, 3), stored(2, 3)
    check_node("com.microsoft.QLinearConcat", [*OUT, x, *IN, y, *OUT], fed=3, atol=1, axis=1)
    check_node("com.microsoft.QLinearWhere", [x > 128, x, *IN, y, *OUT, *OUT], fed=2, atol=1)


def test_integer_matmuls_with_float_results():
    weights, scales, bias = signed(8, 24), abs(floats(24)) / 50, floats(24)
    x, zeros = stored(2, 3, 8), np.zeros(24, np.int8)
    check_node("com.microsoft.DynamicQuantizeMatMul", [floats(3, 8), weights, scales, zeros, bias])
    check_node(
        "com.microsoft.MatMulIntegerToFloat", [x, weights, IN[0], scales, IN[1], zeros, bias]
    )
    inputs = [x, weights, bias, IN[0], scales, np.int32([3, 2]), IN[1], zeros]
    check_node("com.microsoft.QAttention", inputs, num_heads=2, atol=1e-3)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(bits, has_zero_points):
    """The depth fills two blocks and a half."""
    zero_points = stored(5, -(-3 * bits // 8)) if has_zero_points else None
    inputs = [floats(2, 3, 80), stored(5, 3, 4 * bits), floats(5, 3) / 2**bits, zero_points]
    sizes = {"K": 80, "N": 5, "block_size": 32, "bits": bits}
    check_node("com.microsoft.MatMulNBits", inputs, atol=1e-4, **sizes)


@pytest.mark.parametrize(
    ("type", "low"), [(onnx.TensorProto.INT4, -8), (onnx.TensorProto.UINT4, 0)]
)
def test_four_bit_weights_in_blocks(type, low):
    model = model_of(
        """g (float[5, 3] x) => (float[5, 3] y) {
            w = DequantizeLinear<axis = 0, block_size = 2>(q, scales, zeros)
            y = Mul(x, w)
        }""",
        opset=21,
        scales=abs(floats(3, 3)),
    )
    for name, shape in ("q", (5, 3)), ("zeros", (3, 3)):
        numbers = np.random.randint(low, low + 16, shape).ravel().tolist()
        model.graph.initializer.append(onnx.helper.make_tensor(name, type, shape, numbers))
    check(model, {"x": floats(5, 3)})


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_an_embedding_in_blocks(bits, has_zero_points):
    zero_points = stored(5, bits // 4) if has_zero_points else None
    inputs = [stored(5, 4 * bits), np.int64([[4, 0], [-2, 1]]), floats(5, 2), zero_points]
    check_node("com.microsoft.GatherBlockQuantized", inputs, fed=0, block_size=16, bits=bits)


def test_a_dynamically_quantized_lstm_is_the_lstm_of_its_weights():
    """ONNX Runtime also rounds the activations, to a 255th of their range."""
    w, r, scale, zero = (
        signed(2, 3, 16),
        signed(2, 4, 16),
        np.float32([0.01, 0.005]),
        np.int8([0, 0]),
    )
    inputs = [floats(5, 2, 3), w, r, floats(2, 32), *[None] * 4, scale, zero, scale, zero]
    options = {"hidden_size": 4, "direction": "bidirectional"}
    check_node("com.microsoft.DynamicQuantizeLSTM", inputs, 3, atol=0.01, **options)
