import numpy as np
import pytest

from support.mlir import filecheck
from support.mlir_samples import samples
from tensorkiln import ir
from tensorkiln.dialects import tf, tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir.dimension_numbers import ConvDimensions
from tensorkiln.text import parse, print_module
from tensorkiln.text.formatting import format_attribute


def find(sample, name):
    return next(op for op in parse(samples()[sample]).walk() if op.name == name)


def attribute(text):
    return parse(f'"my.op"() {{a = {text}}} : () -> ()').body.block.first.attributes["a"]


@pytest.mark.parametrize("name", samples())
def test_a_sample_prints_as_its_checks_say(name):
    module = parse(samples()[name])
    ir.verify(module)
    text = print_module(module)
    filecheck(text, samples()[name])
    assert print_module(parse(text)) == text
    assert print_module(parse(samples()[name].replace("\n", "\r\n"))) == text


def test_tfl_attributes_arrive_as_the_classes_declare_them():
    assert find("tfl", "tfl.fully_connected").bias is None
    assert find("tfl", "tfl.mul").fused_activation_function is tfl.Activation.RELU
    assert find("tfl", "tfl.mirror_pad").mode == "REFLECT"
    assert find("tfl", "tfl.shape").out_type is ir.I64
    assert find("tfl", "tfl.pack").attributes == {"axis": 0}
    assert find("tfl", "tfl.custom").attributes["custom_option"] == b"\x00\xff"


def test_variable_and_sparse_tensors_are_no_plain_constants():
    assert find("tfl", "tfl.pseudo_variable").result.constant is None
    dense = find("tfl", "tfl.pseudo_sparse_const").compute()
    np.testing.assert_array_equal(dense, [[0, 0, 0, 5], [-6, 0, 0, 0]])


def test_an_unsigned_constant_is_written_signed():
    type = "tensor<2x!quant.uniform<u8:f32, 1.0>>"
    value = "value = dense<[-1, 1]> : tensor<2xi8>"
    module = parse(f'"tfl.pseudo_qconst"() {{qtype = {type}, {value}}} : () -> {type}')
    np.testing.assert_array_equal(module.body.block.first.value, np.uint8([255, 1]), strict=True)
    assert value in print_module(module)


def test_tf_attributes_come_from_the_result_types():
    cast = find("tf", "tf.Cast")
    assert isinstance(cast, tf.Cast)
    assert cast.DstT is ir.I32


def test_stablehlo_attributes_are_structured():
    assert find("stablehlo", "stablehlo.compare").attributes["comparison_direction"] == "LT"
    numbers = find("stablehlo", "stablehlo.convolution").attributes["dimension_numbers"]
    assert (numbers.output_feature_dimension, numbers.output_spatial_dimensions) == (1, (2,))
    assert attribute(str(numbers)) == numbers
    clashing = ConvDimensions(input_spatial_dimensions=(5,))
    assert attribute(str(clashing)) == clashing


def test_locations_flatten_to_names():
    assert find("generic", "my.split").loc == "tower/split"
    assert find("generic", "my.split").operands[0].name == "x"
    assert parse('\n  "my.op"() : () -> ()', "a.mlir").body.block.first.loc == "line 2:3"


def test_a_call_stack_may_be_deeper_than_the_nesting_limit():
    inline = 'callsite("frame" at ' * 200 + '"main"' + ")" * 200
    aliases = "".join(f"#l{n + 1} = loc(callsite(#l{n} at #l0))\n" for n in range(200))
    module = parse(f'"my.op"() : () -> () loc(#l200)\n#l0 = loc({inline})\n{aliases}')
    assert module.body.block.first.loc == "frame"


def test_a_splat_takes_no_memory():
    text = "dense<1.500000e+00> : tensor<1000000x1000000xf32>"
    module = parse(f"%0 = arith.constant {text}")
    assert module.body.block.first.value.strides == (0, 0)
    assert text in print_module(module)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<[255, -128]> : tensor<2xi8>", np.int8([-1, -128])),
        ("dense<[0x7F800000, 2]> : tensor<2xf32>", np.float32([np.inf, 2])),
        ('dense<"0x0201"> : tensor<2xi16>', np.int16([258, 258])),
        ('dense<"0x05"> : tensor<3xi1>', np.array([True, False, True])),
        ('dense<"0x010001"> : tensor<3xi1>', np.array([True, False, True])),
        ("dense<[[1], // one\n [2]]> : tensor<2x1xi32>", np.int32([[1], [2]])),
        ("dense<> : tensor<2x0xf32>", np.zeros((2, 0), np.float32)),
    ],
)
def test_dense_literals(text, expected):
    np.testing.assert_array_equal(attribute(text), expected, strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "9.99999974E-5 : f32",
        "0.333333343 : f32",
        "0x4B7FFFFF : f32",
        "-0.000000e+00 : f16",
        "!quant.uniform<i8:f32:0, {0.0039215688593685627:-128,0x4132D68700000000}>",
    ],
)
def test_floats_print_as_in_mlir(text):
    assert format_attribute(attribute(text)) == text


def test_a_blockwise_type_keeps_its_blocks():
    element = attribute("!quant.uniform<i4:f32:{0:1, 1:32}, {{1.0, 2.0:1}, {3.0, 4.0}}>")
    assert element == ir.Quantized(ir.I4, [[1, 2], [3, 4]], [[0, 1], [0, 0]], block_size=32)


DOUBLING = "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(40))
CHAINED = "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(2000))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('"my.op"(%x) : (i1) -> ()', "%x is not defined"),
        ("%0 = arith.constant 1 : i8\n%0 = arith.constant 2 : i8", "%0 is defined twice"),
        ('%0 = arith.constant 1 : i8\n"my.op"(%0) : (i1) -> ()', "type i8 is used as i1"),
        ('%0:99999999 = "my.op"() : () -> i1', "has 1 results, but names 99999999"),
        ("%0 = arith.constant 256 : i8", "does not suit the type i8"),
        ("%0 = arith.constant dense<[1, 2]> : tensor<9999999999xi8>", "it has 2 elements"),
        ('%0 = arith.constant dense<"0x0102"> : tensor<9999999999xi8>', "it has 2 bytes"),
        ("%0 = arith.constant dense<[[1, 2, 3], [4]]> : tensor<2x2xi8>", "do not follow the shape"),
        ("%0 = arith.constant dense<1> : tensor<?xi8>", "needs a static shape"),
        ("func.func @f() -> i1 { return }", r"its body's is \(\) -> \(\)"),
        ("my.op %0", "custom form of my.op is not known"),
        ('"my.op"() {a = #missing} : () -> ()', "alias #missing is not defined"),
        ('"my.op"() ({' * 5000, "nests deeper than 64"),
        ("#a = " + "[" * 5000, "nests deeper than 64"),
        ("!a = " + "tensor<" * 5000, "nests deeper than 64"),
        (CHAINED, "nests deeper than 64"),
        (DOUBLING, "aliases expand to over"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_is_refused(text, cause):
    with pytest.raises(ModelError, match=cause):
        parse(text)


def test_an_error_quotes_its_line():
    with pytest.raises(ModelError) as caught:
        parse('module {\r\n  "my.op"() ; () -> ()\r\n}', "a.mlir")
    assert str(caught.value) == "a.mlir:2:13: expected ':'\n  \"my.op\"() ; () -> ()\n            ^"
