"""Verification of models with masks, named sizes and noise; and outputs that are empty."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorkiln
from support.onnx_models import floats, model_of
from tensorkiln import TensorkilnWarning


def verdict(model, **options):
    found = tensorkiln.convert(model, **options).report["verification"]
    assert not found["unchecked"]
    return found


def test_an_attention_mask_is_guessed_as_zeros_and_ones():
    model = model_of(
        """g (int64[2, 9] mask) => (float[2, 9] y) {
            real = Cast<to = 1>(mask)
            hidden = Sub(one, real)
            logits = Mul(hidden, lowest)
            y = Softmax(logits)
        }""",
        one=np.float32(1),
        lowest=np.finfo(np.float32).min,
    )
    assert verdict(model)["error"] < 1e-6


def test_dimensions_of_one_name_are_guessed_equal():
    model = model_of(
        """g (float[n, t] x, float[n] lengths) => (float[?, ?] y) {
            rows = Shape(lengths)
            shape = Concat<axis = 0>(rows, rest)
            y = Reshape(x, shape)
        }""",
        rest=np.int64([-1]),
    )
    assert verdict(model)["error"] == 0


def test_noise_may_decide_a_size_and_may_be_scaled_to_zero():
    model = model_of(
        """g (float[500] x, float[1] scale) => (float[?] y) {
            drawn = RandomNormalLike(x)
            noise = Mul(drawn, scale)
            kept = Greater(x, noise)
            y = Compress(x, kept)
        }"""
    )
    with pytest.warns(TensorkilnWarning, match="is random"):
        tensorkiln.convert(model)
    quiet = {"x": np.linspace(-1, 1, 500, dtype=np.float32), "scale": np.float32([0])}
    assert verdict(model, calibration=[quiet])["error"] == 0


@pytest.mark.filterwarnings("ignore::tensorkiln.TensorkilnWarning")
@pytest.mark.parametrize("body", ["Shape<start = 1>(x)", "NonZero(x)", "Slice(x, x, x)"])
def test_an_empty_output_can_be_read_from_python(body):
    model = model_of(f"g (int64[1] x) => (int64[] y) {{ y = {body} }}")
    interpreter = Interpreter(model_content=tensorkiln.convert(model).to_bytes())
    assert interpreter.get_signature_runner()(x=np.int64([0]))["y"].size == 0


def test_a_guessed_image_is_no_smaller_than_a_patch():
    model = model_of(
        """g (float[1, 3, h, w] x) => (float[?, ?, ?] y) {
            patches = Conv<strides = [14, 14]>(x, kernel)
            tokens = Reshape(patches, flat)
            y = Concat<axis = 2>(first, tokens)
        }""",
        kernel=floats(4, 3, 14, 14),
        flat=np.int64([1, 4, -1]),
        first=floats(1, 4, 1),
    )
    assert verdict(model)["error"] < 1e-5
