import numpy as np
import pytest

from support.mlir import op_names, run_passes
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.errors import InternalError, ModelError, UsageError, VerificationError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32, Module, Op, Tensor, Value, const, verify
from tensorkiln.rewrite import Pass, apply_rules, limit_rewrites, require, rule, why_unmatched


@rule
def cancel_negations(op: tfl.Neg) -> Value | None:
    match op:
        case tfl.Neg(Value(tfl.Neg(x))):
            return x
    return None


def negations(count, shape=(2,)):
    main = Func.empty("main", [Tensor(shape, F32)])
    x = main.arguments[0]
    for _ in range(count):
        x = tfl.Neg(x).result
    main.body.block.append(Return([x]))
    return Module.of(main)


def test_a_graph_far_deeper_than_the_stack_is_cloned_run_and_rewritten():
    module = negations(5001).clone()
    verify(module)
    assert Evaluator(module)({"input_0": np.ones(2, "f")})["output_0"].tolist() == [-1, -1]
    assert apply_rules(module, [cancel_negations])
    assert op_names(module) == ["tfl.neg"]


def test_a_trial_stops_at_its_limit_and_names_the_last_rule():
    module = negations(6)
    with limit_rewrites(1) as trial:
        apply_rules(module, [cancel_negations])
    assert (trial.last_rule, len(op_names(module))) == ("cancel_negations", 4)


def test_a_rule_that_changes_a_shape_is_named():
    @rule
    def grow(op: tfl.Neg) -> Op:
        return tfl.Tile(op.x, const([2]))

    with pytest.raises(VerificationError, match=r"the rule grow turned tfl\.neg"):
        apply_rules(negations(1), [grow])


def test_a_rule_that_never_settles_is_named():
    @rule
    def renew(op: tfl.Neg) -> Op:
        return op.replace()

    with pytest.raises(VerificationError, match="renew keeps rewriting"):
        apply_rules(negations(1), [renew])


@pytest.mark.parametrize(("shape", "reason"), [((None,), "static shape"), ((3,), "it is odd")])
def test_a_rule_that_declines_gives_its_reason(shape, reason):
    @rule
    def even_only(op: tfl.Neg) -> Value:
        require(op.x.static_shape[0] % 2 == 0, "it is odd")
        return op.x

    module = negations(1, shape)
    assert not apply_rules(module, [even_only])
    assert reason in why_unmatched(next(op for op in module.walk() if op.results), [even_only])


@pytest.mark.parametrize(("size", "left"), [(100, []), (100_000, ["tfl.fill"])])
def test_folding_stops_at_its_growth_limit(size, left):
    text = f"""
    func.func @main() -> tensor<?x?xf32> {{
      %dims = arith.constant dense<{size}> : tensor<2xi32>
      %one = arith.constant dense<1.0> : tensor<f32>
      %0 = "tfl.fill"(%dims, %one) : (tensor<2xi32>, tensor<f32>) -> tensor<?x?xf32>
      return %0 : tensor<?x?xf32>
    }}"""
    assert op_names(run_passes(text, apply_rules)) == left


def test_pass_options_take_the_types_of_their_defaults():
    def example(module, *, fast=False, bits=8, device_specs=()):
        pass

    found = Pass("example", example)
    options = found.parse_options("fast bits=16 device-specs=GPU,CPU")
    assert options == {"fast": True, "bits": 16, "device_specs": ("GPU", "CPU")}
    for text in ("bits=many", "slow"):
        with pytest.raises(UsageError, match="--example"):
            found.parse_options(text)


def test_a_rule_that_crashes_blames_the_model_only_if_the_op_is_malformed():
    @rule
    def needs_a_matrix(op: tfl.Neg) -> Op | None:
        return op.replace() if op.x.dim(1) > 1 else None

    module = negations(1)
    with pytest.raises(InternalError, match=r"(?s)rule needs_a_matrix.*Please report") as caught:
        apply_rules(module, [needs_a_matrix])
    assert isinstance(caught.value.__cause__, IndexError)
    next(op for op in module.walk() if op.results).result.type = Tensor((3,), F32)
    with pytest.raises(ModelError, match="stated as tensor<3xf32>"):
        apply_rules(module, [needs_a_matrix])
