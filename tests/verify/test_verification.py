import numpy as np
import pytest

from support.commands import MNIST, succeed, tensorkiln
from tensorkiln import convert, pipeline
from tensorkiln.dialects import tfl
from tensorkiln.errors import VerificationError
from tensorkiln.ir import Op, const
from tensorkiln.rewrite import apply_rules, rule
from tensorkiln.verify.difference import Difference


@pytest.fixture
def plant(monkeypatch):
    """Runs rules after the optimizer, in a pass named `planted`."""

    def plant(*rules):
        def planted(module):
            apply_rules(module, rules)

        steps = pipeline.optimize_tfl
        monkeypatch.setattr(pipeline, "optimize_tfl", lambda *given: [*steps(*given), planted])

    return plant


@pytest.fixture
def model(tmp_path):
    def write(argument, result, *lines):
        path = tmp_path / "model.mlir"
        body = "\n".join([*lines, f"return %y : {result}"])
        path.write_text(f"func.func @main(%x: {argument}) -> {result} {{\n{body}\n}}")
        return path

    return write


def test_a_wrong_rule_among_right_ones_is_named_and_the_old_file_stays(plant, tmp_path):
    @rule
    def mark(op: tfl.Conv2D | tfl.Softmax) -> Op | None:
        if "seen" in op.attributes:
            return None
        op.attributes["seen"] = True
        return op

    @rule
    def average_instead(op: tfl.MaxPool2D) -> Op:
        return tfl.AveragePool2D.build(op.operands, op.attributes)

    plant(mark, average_instead)
    out = tmp_path / "out.tflite"
    out.write_bytes(b"old")
    status, _, error = tensorkiln("convert", MNIST, "-o", out)
    assert status == 3
    assert "the output 'digit'" in error
    assert "pass is planted, where the rule average_instead rewrote tfl.max_pool_2d at" in error
    assert out.read_bytes() == b"old"
    assert "unverified" in succeed("convert", MNIST, "-o", out, "--no-verify")


def test_a_fault_that_only_a_larger_batch_shows_is_found(plant, model, tmp_path):
    @rule
    def first_row_only(op: tfl.Sum) -> Op:
        return tfl.Gather(op.input, const(0))

    plant(first_row_only)
    path = model(
        "tensor<?x3xf32>",
        "tensor<3xf32>",
        "%a = arith.constant dense<0> : tensor<i32>",
        '%y = "tfl.sum"(%x, %a) : (tensor<?x3xf32>, tensor<i32>) -> tensor<3xf32>',
    )
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "out")
    assert status == 3
    assert "call 2: input_0 [2,3]" in error


def test_state_that_leaks_into_the_second_call_is_found(monkeypatch, model, tmp_path):
    from tensorkiln.runtime.litert import LiteRT

    call = LiteRT.__call__

    def leaky(self, inputs, key=None):
        self.calls = getattr(self, "calls", -1) + 1
        return {name: y + self.calls for name, y in call(self, inputs, key).items()}

    monkeypatch.setattr(LiteRT, "__call__", leaky)
    t = "tensor<2xf32>"
    path = model(t, t, f'%y = "tfl.sin"(%x) : ({t}) -> {t}')
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "out")
    assert status == 3
    assert "call 2" in error
    assert "state that is kept between calls" in error


def test_wrong_semantics_are_traced_to_the_op(monkeypatch, model, tmp_path):
    monkeypatch.setattr(tfl.Cos, "function", np.tan)
    t = "tensor<4xf32>"
    path = model(
        t, t, f'%s = "tfl.sin"(%x) : ({t}) -> {t}', f'%y = "tfl.cos"(%s) : ({t}) -> {t} loc("wave")'
    )
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "out")
    assert status == 3
    assert "LiteRT first departs from them at tfl.cos at 'wave'" in error


def test_inputs_are_found_for_a_model_that_needs_positive_ones_or_small_indices(model):
    t = "tensor<8xf32>"
    logarithm = model(t, t, f'%y = "tfl.log"(%x) : ({t}) -> {t}')
    assert convert(logarithm).report["verification"]["unchecked"] == []
    lookup = model(
        "tensor<8xi32>",
        t,
        "%t = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>",
        f'%y = "tfl.gather"(%t, %x) {{axis = 0 : i32}} : (tensor<2xf32>, tensor<8xi32>) -> {t}',
    )
    assert convert(lookup).report["verification"]["error"] == 0


@pytest.mark.parametrize("ids", ["i32", "f32"])
def test_a_table_whose_later_rows_are_zeroed_is_caught(plant, model, ids):
    @rule
    def zero_later_rows(op: tfl.Gather) -> Op | None:
        table = op.params.array * (np.arange(300) < 10)
        return op.replace(params=const(table)) if op.params.array[-1] else None

    plant(zero_later_rows)
    path = model(
        f"tensor<1x6x{ids}>",
        "tensor<6xf32>",
        f"%t = arith.constant dense<{[*map(float, range(300))]}> : tensor<300xf32>",
        f'%0 = "tfl.cast"(%x) : (tensor<1x6x{ids}>) -> tensor<1x6xi64>',
        '%1 = "tfl.squeeze"(%0) : (tensor<1x6xi64>) -> tensor<6xi64>',
        '%y = "tfl.gather"(%t, %1) : (tensor<300xf32>, tensor<6xi64>) -> tensor<6xf32>',
    )
    with pytest.raises(VerificationError, match="the rule zero_later_rows"):
        convert(path)


INTS, SIGNAL = "tensor<40xi32>", "tensor<?xf32>"
IMAGE, SCALAR = "tensor<1x?x?x1xf32>", "tensor<i32>"
NARROW_DOMAINS = {
    "a zero divisor": (INTS, INTS, f'%y = "tf.FloorDiv"(%x, %x) : ({INTS}, {INTS}) -> {INTS}'),
    "a reflection wider than the input": (
        SIGNAL,
        SIGNAL,
        "%p = arith.constant dense<40> : tensor<1x2xi32>",
        f'%y = "tf.MirrorPad"(%x, %p) {{mode = "REFLECT"}} : ({SIGNAL}, tensor<1x2xi32>)'
        f" -> {SIGNAL}",
    ),
    "more top values than values": (
        SIGNAL,
        SIGNAL,
        f"%k = arith.constant dense<20> : {SCALAR}",
        f'%y, %i = "tf.TopKV2"(%x, %k) : ({SIGNAL}, {SCALAR}) -> ({SIGNAL}, tensor<?xi32>)',
    ),
    "a window wider than the input": (
        IMAGE,
        "tensor<f32>",
        "%w = arith.constant dense<1.0> : tensor<15x15x1x1xf32>",
        "%a = arith.constant dense<[0, 1, 2, 3]> : tensor<4xi32>",
        '%0 = "tf.Conv2D"(%x, %w) {strides = [1, 1, 1, 1], padding = "VALID"}'
        f" : ({IMAGE}, tensor<15x15x1x1xf32>) -> {IMAGE}",
        f'%y = "tf.Sum"(%0, %a) : ({IMAGE}, tensor<4xi32>) -> tensor<f32>',
    ),
}


@pytest.mark.parametrize("case", NARROW_DOMAINS)
def test_an_invalid_guess_is_replaced_and_not_blamed_on_the_conversion(model, case, tmp_path):
    source, file = model(*NARROW_DOMAINS[case]), tmp_path / "model.tflite"
    succeed("convert", source, "-o", file)
    for each in (source, file):
        verdict = convert(each).report["verification"]
        assert verdict["unchecked"] == [] and verdict["error"] < 1e-5


def test_a_divisor_that_is_zero_for_every_guess_leaves_the_model_unverified(model):
    zeros = f'%0 = "tf.FloorMod"(%x, %x) : ({INTS}, {INTS}) -> {INTS}'
    path = model(INTS, INTS, zeros, f'%y = "tf.FloorDiv"(%x, %0) : ({INTS}, {INTS}) -> {INTS}')
    assert "its divisor is zero" in convert(path).report["verification"]["unchecked"][0]


def test_a_model_that_no_guess_suits_is_called_unverified_until_samples_are_given(model):
    path = model(
        "tensor<?xf32>",
        "tensor<7x11xf32>",
        "%s = arith.constant dense<[7, 11]> : tensor<2xi32>",
        '%y = "tfl.reshape"(%x, %s) : (tensor<?xf32>, tensor<2xi32>) -> tensor<7x11xf32>',
    )
    report = convert(path).report
    assert report["verification"]["error"] is None
    assert "unverified  the signature 'serving_default': the source ran on no input" in str(report)
    verdict = convert(path, calibration=np.ones((1, 77))).report["verification"]
    assert (verdict["error"], verdict["unchecked"]) == (0, [])


@pytest.mark.parametrize(
    ("got", "right", "worst"),
    [
        ([1, 5], [1, np.nan], 0),
        ([np.nan], [1], np.inf),
        ([np.inf], [np.inf], 0),
        ([1], [1, 1], np.inf),
    ],
)
def test_nan_and_infinity_hide_no_error(got, right, worst):
    assert Difference.between(np.array(got), np.array(right)).worst == worst
