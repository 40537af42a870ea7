import re

import pytest
from flatbuffers import flexbuffers

import tensorkiln
from support.mlir import assert_unchanged, check
from tensorkiln import pipeline
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import F16, Quantized
from tensorkiln.text import parse


def model(op="Denoise", attributes=""):
    return f"""
    func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {{
      %0 = "tf.Tanh"(%x) : (tensor<1x4xf32>) -> tensor<1x4xf32>
      %1 = "tf.{op}"(%0) {{{attributes}}} : (tensor<1x4xf32>) -> tensor<1x4xf32>
      %2 = "tf.Tanh"(%1) : (tensor<1x4xf32>) -> tensor<1x4xf32>
      return %2 : tensor<1x4xf32>
    }}"""


@pytest.fixture
def convert(tmp_path):
    def with_custom_ops(text, **options):
        (path := tmp_path / "model.mlir").write_text(text)
        return tensorkiln.convert(path, allow_custom_ops=True, **options)

    return with_custom_ops


def custom_op(result):
    (op,) = (
        op for op in import_tflite_bytes(result.to_bytes()).walk() if isinstance(op, tfl.Custom)
    )
    return op


def test_an_unknown_op_is_wrapped_with_its_attributes():
    expected = """
    // CHECK: "tfl.custom_tf"(%0) ({
    // CHECK: %[[R:.*]] = "tf.Denoise"(%arg1) {level = 2 : i64}
    // CHECK: "tfl.yield"(%[[R]])
    // CHECK: }) {level = 2 : i64}
    """
    check(model(attributes="level = 2") + expected, "tfl-raise-custom-ops", "tfl-raise-custom-ops")


def test_a_known_op_is_wrapped_only_by_name():
    assert_unchanged(model("Erf"), "tfl-raise-custom-ops")
    check(model("Erf") + "// CHECK: custom_tf", "tfl-raise-custom-ops=test-raise-tf-targets=tf.Erf")


def test_attributes_become_a_flexbuffer_and_the_result_is_unverified(convert):
    attributes = 'gain = 0.5 : f32, mode = "a", on = true, taps = [1, -300], to = i32, _hint = 1'
    result = convert(model(attributes=attributes))
    op = custom_op(result)
    options = flexbuffers.GetRoot(bytes(op.custom_option))
    assert op.custom_code == "Denoise"
    assert options.Value == {"gain": 0.5, "mode": "a", "on": True, "taps": [1, -300], "to": 2}
    assert options.AsMap["taps"].IsTypedVector
    assert "tf.Denoise" in result.report["verification"]["unchecked"][0]


def test_a_custom_op_keeps_half_precision():
    module = parse(model().replace("f32", "f16"), "model.mlir")
    (op,) = (op for op in module.walk() if op.name == "tf.Denoise")
    op.pure = True  # As the importer marks an op whose OpDef is stateless.
    pipeline.compile_for(module, allow_custom_ops=True)
    assert [x.result.element for x in module.walk() if isinstance(x, tfl.Custom)] == [F16]


def test_an_attribute_that_cannot_be_stored_is_refused(convert):
    with pytest.raises(ModelError, match="cannot hold the attribute 'of'"):
        convert(model(attributes="of = tensor<2xf32>"))


@pytest.mark.parametrize("trait", ["", '_tfl_quant_trait = "fully_quantizable"'])
def test_the_quant_trait_opts_into_quantization(convert, trait):
    ranged = '"tf.FakeQuantWithMinMaxArgs"(\\1) {min = -1.0 : f32, max = 1.0 : f32}'
    op = custom_op(convert(re.sub(r'"tf.Tanh"\((%\w+)\)', ranged, model(attributes=trait))))
    assert isinstance(op.result.element, Quantized) == bool(trait)
