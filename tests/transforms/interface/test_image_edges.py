"""`--channels-last` and `--pixels`, against PyTorch's and Keras's own answers."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import tensorkiln
from support.image_models import (
    MEAN,
    NORMALIZED,
    SHAPE,
    STD,
    Lambda,
    answer,
    call,
    classifier,
    normalized,
    photos,
    saved,
    segmenter,
)
from support.tflite_files import interpreter
from tensorkiln.errors import DataError, UsageError, VerificationError
from tensorkiln.transforms.interface import images

PHOTOS = photos()
NCHW = normalized(PHOTOS)
NHWC = NCHW.transpose(0, 2, 3, 1)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(segmenter(), tmp_path_factory.mktemp("models") / "segmenter.pt2")


def converted(model, **options):
    result = tensorkiln.convert(model, **options)
    assert not result.report["verification"]["unchecked"]
    return result.to_bytes(), result.report["op_counts"]


def tensor_types(data):
    return {each["dtype"] for each in interpreter(data).get_tensor_details()}


def test_a_cnn_keeps_no_transpose(source):
    data, ops = converted(source, channels_last=True)
    assert ops == {"CONV_2D": 2}
    right = answer(segmenter(), NCHW[:1]).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(call(data, NHWC[:1]), right, atol=1e-5)


def test_dynamic_dimensions_move_with_their_axes(tmp_path):
    sizes = {"x": {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}}
    path = saved(segmenter(), tmp_path / "m.pt2", dynamic_shapes=sizes)
    data, _ = converted(path, channels_last=True, pixels=True, **NORMALIZED)
    right = answer(segmenter(), NCHW[:1, :, :5, :7]).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(call(data, PHOTOS[:1, :5, :7]), right, atol=1e-5)


def _attention_map(x, conv):
    tokens = conv(x).flatten(2).transpose(1, 2).reshape(1, 12, 3, 2).transpose(1, 2)
    return (tokens @ tokens.transpose(2, 3)).softmax(-1)


@pytest.mark.parametrize(
    ("body", "shape", "taken", "given"),
    [
        (lambda x, conv: conv(x).permute(0, 2, 3, 1), SHAPE, (1, 12, 16, 3), (1, 3, 4, 6)),
        (lambda x, conv: conv(x.permute(0, 3, 1, 2)), (1, 12, 16, 3), None, (1, 3, 4, 6)),
        (_attention_map, SHAPE, (1, 12, 16, 3), (1, 3, 12, 12)),
        (
            lambda x, conv: nn.functional.pixel_shuffle(conv(x)[:, :4], 2).sigmoid(),
            *(SHAPE, (1, 12, 16, 3), (1, 6, 8, 1)),
        ),
        (lambda x, _: x.flatten(1)[:, :5], SHAPE, (1, 12, 16, 3), (1, 5)),
    ],
    ids=["NHWC output", "NHWC input", "attention map", "pixel shuffle", "flattened"],
)
def test_only_channels_first_images_move(body, shape, taken, given):
    model = Lambda(body, nn.Conv2d(3, 6, 4, 4)).eval()
    data, _ = converted(model, example_inputs=(torch.ones(shape),), channels_last=True)
    assert call(data, np.ones(taken or shape, "f4")).shape == given


def test_a_flag_that_would_do_nothing_is_refused(source, tmp_path):
    matrices = Lambda(lambda x: (x @ x).softmax(-1)).eval()
    for flag in ("channels_last", "pixels"):
        with pytest.raises(UsageError, match="would do nothing"):
            tensorkiln.convert(matrices, example_inputs=(torch.ones(1, 3, 8, 8),), **{flag: True})
        tensorkiln.convert(source, **{flag: True}).save(once := tmp_path / f"{flag}.tflite")
        with pytest.raises(UsageError, match="would do nothing"):
            tensorkiln.convert(once, **{flag: True})


@pytest.mark.parametrize("to", ["tflite", "mlir", "stablehlo", "stablehlo-bytecode", "saved-model"])
def test_every_format_takes_pixels(source, tmp_path, to):
    result = tensorkiln.convert(source, to=to, pixels=True, channels_last=True, **NORMALIZED)
    result.save(tmp_path / "out")
    (got,) = tensorkiln.load(tmp_path / "out")(x=PHOTOS[:1]).values()
    right = answer(segmenter(), NCHW[:1]).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(got, right, atol=1e-5)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_keras_and_saved_models(tmp_path, layout):
    import keras

    is_first = layout == "channels_first"
    x = NCHW[:1] if is_first else NHWC[:1]
    pool = keras.layers.AveragePooling2D(2, data_format=layout)
    model = keras.Sequential([keras.Input(x.shape[1:]), pool])
    model.save(tmp_path / "m.keras")
    model.export(tmp_path / "saved", verbose=False)
    right = NHWC[:1].reshape(1, 6, 2, 8, 2, 3).mean((2, 4))
    for path in (tmp_path / "m.keras", tmp_path / "saved"):
        data, ops = converted(path, pixels=True, channels_last=is_first, **NORMALIZED)
        assert "TRANSPOSE" not in ops
        np.testing.assert_allclose(call(data, PHOTOS[:1], "serving_default"), right, atol=1e-5)


def test_data_serves_in_any_layout_and_units(source, tmp_path):
    for number, photo in enumerate(PHOTOS):
        Image.fromarray(photo).save(tmp_path / f"{number:02}.png")
    options = {"quantize": "int8", "pixels": True, **NORMALIZED}
    forms = PHOTOS, PHOTOS.transpose(0, 3, 1, 2), PHOTOS.astype("f4"), NCHW, NHWC, tmp_path
    assert len({converted(source, calibration=x, eval=x, **options)[0] for x in forms}) == 1
    options = {"quantize": "int8", "channels_last": True}
    assert len({converted(source, calibration=x, **options)[0] for x in (NCHW, NHWC)}) == 1
    with pytest.raises(DataError, match="neither whole pixels"):
        tensorkiln.convert(source, pixels=True, calibration=NCHW * 40, **NORMALIZED)


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_an_integer_file_has_no_float_tensor(tmp_path, mode):
    path, io_type = saved(classifier(), tmp_path / "m.pt2"), mode.removesuffix("x8")
    options = {"quantize": mode, "io_type": io_type, "calibration": PHOTOS, **NORMALIZED}
    data, _ = converted(path, pixels=True, **options)
    assert np.float32 not in tensor_types(data)
    scale, zero = interpreter(data).get_output_details()[0]["quantization"]
    unseen = photos(1, seed=1)
    got = (call(data, unseen).astype("f4") - zero) * scale
    np.testing.assert_allclose(got, answer(classifier(), normalized(unseen)), atol=0.01)


@pytest.mark.parametrize("io_type", ["float32", "int8", "uint8"])
@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), (127.5, 127.5)])
def test_a_quantized_tflite_stays_in_integers(source, tmp_path, io_type, mean, std):
    real, path = normalized(PHOTOS, mean, std), tmp_path / "int8.tflite"
    tensorkiln.convert(source, quantize="int8", calibration=real, io_type=io_type).save(path)
    data, ops = converted(path, pixels=True, channels_last=True, image_mean=mean, image_std=std)
    assert not ops.keys() & {"CAST", "TRANSPOSE", "MUL", "SUB", "ADD"}
    scale, zero = interpreter(data).get_output_details()[0]["quantization"]
    got = (call(data, PHOTOS[:1]).astype("f4") - zero) * (scale or 1)
    right = answer(segmenter(), real[:1]).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(got, right, atol=0.03 * np.abs(right).max())
    assert converted(path, channels_last=True)[1]["CONV_2D"] == 2
    assert "TRANSPOSE" not in converted(path, channels_last=True)[1]
    with pytest.raises(UsageError, match="is quantized for values from"):
        tensorkiln.convert(path, pixels=True)


def test_verification_sees_a_wrong_mapping(source, monkeypatch):
    def wrong(x, mapping, is_builtin, right=images._normalized):
        return right(x, mapping._replace(mean=MEAN[::-1]), is_builtin)

    monkeypatch.setattr(images, "_normalized", wrong)
    with pytest.raises(VerificationError):
        tensorkiln.convert(source, pixels=True, **NORMALIZED)


@pytest.mark.parametrize("mode", [None, "float16"])
def test_pixels_stay_on_the_gpu(source, mode):
    options = {"target": "gpu", "fallback": False, "quantize": mode, **NORMALIZED}
    data, _ = converted(source, pixels=True, **options)
    np.testing.assert_allclose(call(data, PHOTOS[:1]), answer(segmenter(), NCHW[:1]), atol=2e-3)


def test_trained_ranges_take_pixels_in_integers():
    from onnx import numpy_helper, parser
    from onnxruntime import InferenceSession

    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        main (float[1,3,12,16] x) => (float[1,8,12,16] y)
        <float s = {0.03}, float t = {0.003}, int8 z = {0}> {
            a = QuantizeLinear(x, s, z)
            b = DequantizeLinear(a, s, z)
            k = DequantizeLinear(w, t, z)
            c = Conv<pads = [1, 1, 1, 1]>(b, k)
            d = QuantizeLinear(c, s, z)
            y = DequantizeLinear(d, s, z)
        }""")
    weights = np.random.default_rng(0).integers(-99, 99, (8, 3, 3, 3), np.int8)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    data, ops = converted(model, pixels=True, channels_last=True, **NORMALIZED)
    assert ops == {"QUANTIZE": 1, "DEPTHWISE_CONV_2D": 1, "CONV_2D": 1, "DEQUANTIZE": 1}
    session = InferenceSession(model.SerializeToString())
    (right,) = session.run(None, {"x": np.ascontiguousarray(NCHW[:1])})
    np.testing.assert_allclose(call(data, PHOTOS[:1]), right.transpose(0, 2, 3, 1), atol=0.031)
