import pickle

import numpy as np
import pytest

from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.ir import (
    F32,
    I4,
    I8,
    I32,
    Const,
    Module,
    Quantized,
    Tensor,
    Value,
    const,
    entries,
    verify,
)


def function(*shapes):
    main = Func.empty("main", [Tensor(shape, F32) for shape in shapes])
    return Module.of(main), main.body.block, *main.arguments


def test_a_new_op_is_no_user_until_it_is_inserted():
    module, block, x = function((2,))
    total = tfl.Add(tfl.Neg(x).result, const(1.0)).result
    assert not x.users
    block.append(Return([total]))
    assert [op.name for op in block] == ["tfl.neg", "arith.constant", "tfl.add", "func.return"]
    assert x.used_once
    verify(module)


def test_match_sees_through_values():
    _, _, x = function((2,))
    match tfl.Add(tfl.Neg(x).result, const(3.0)):
        case tfl.Add(Value(tfl.Neg(inner)), Value(Const(addend))):
            assert (inner, addend) == (x, 3)
        case _:
            pytest.fail("the pattern did not match")


def test_but_infers_shapes_anew_and_keeps_scales_and_location():
    quantized = Func.empty("f", [Tensor((1, 8, 8, 1), Quantized(I8, 0.5))])
    pool = tfl.MaxPool2D(quantized.arguments[0], 2, 2)
    pool.loc, pool.result.type = "pool", pool.result.tensor.with_element(Quantized(I8, 0.25))
    strided = pool.replace(stride_h=2)
    assert strided.result.type == Tensor((1, 4, 7, 1), Quantized(I8, 0.25))
    assert strided.loc == "pool"
    with pytest.raises(TypeError, match="no field stride"):
        pool.replace(stride=2)


def test_operands_that_do_not_fit_name_the_op():
    _, _, x, y = function((2,), (3,))
    with pytest.raises(ModelError, match=r"tfl.add: shapes \[2\] and \[3\] do not broadcast"):
        tfl.Add(x, y)


def test_an_unknown_rank_gives_an_unranked_result():
    _, _, x, y = function(None, (3,))
    assert str(tfl.Less(x, y).result.type) == "tensor<*xi1>"


def test_a_clone_shares_weights_but_no_value():
    module, block, x = function((2,))
    weights = np.ones(2, np.float32)
    block.append(Return([tfl.Mul(x, const(weights)).result]))
    copy = module.clone()
    verify(copy)
    assert x.used_once
    assert next(op for op in copy.walk() if isinstance(op, Const)).value is weights


def test_the_verifier_refuses_a_use_before_its_definition():
    module, block, x = function((2,))
    first = block.append(tfl.Neg(x))
    second = block.append(tfl.Abs(first.result))
    block.append(Return([second.result]))
    block.unlink(first)
    block.insert([first], block.last)
    with pytest.raises(ModelError, match=r"tfl\.abs: an operand is not defined before it"):
        verify(module)


def test_shape_arithmetic_is_known_in_part():
    _, _, x = function((None, 4, 5))
    shape = tf.Shape(x).result
    rest = tf.Prod(tf.Slice(shape, const([1]), const([2])).result, const(0)).result
    batch = tf.GatherV2(shape, const(0), const(0)).result
    first, second = entries(tf.Pack([batch, rest]).result)
    assert (first, second) == (x.dims[0], 20)
    assert tf.Reshape(x, tf.Pack([batch, const(-1)]).result).result.shape == (None, 20)


def test_python_numbers_become_32_bit_constants():
    assert (const(1.5).element, const([1, 2]).element) == (F32, I32)


def test_quantization_rounds_halves_away_from_zero_and_saturates():
    element = Quantized(I4, [0.5, 2.0], [0, 1], axis=1)
    real = np.array([[0.25, -1.0], [-0.25, 100.0]], np.float32)
    assert element.quantize(real).tolist() == [[1, 0], [-1, 7]]
    assert element.dequantize(element.quantize(real)).tolist() == [[0.5, -2], [-0.5, 12]]


def test_types_survive_pickling():
    type = Tensor((1, None), Quantized(I8, 0.5, 3))
    assert pickle.loads(pickle.dumps(type)) == type
