import numpy as np
import pytest

from support.mlir import assert_same_values, check, op_names, run_passes
from tensorkiln.dialects.func import functions
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator

HANDLE = "tensor<!tf_type.resource<tensor<f32>>>"


def variable(name, value, extra=""):
    return f""""tf_saved_model.global_tensor"() {{is_mutable, sym_name = "{name}", {extra}
        type = tensor<f32>, value = dense<{value}> : tensor<f32>}} : () -> ()"""


def bound(argument, name):
    return f"{argument}: {HANDLE} {{tf_saved_model.bound_input = @{name}}}"


def model(gain_attributes=""):
    return f"""
    module attributes {{tf_saved_model.semantics}} {{
      {variable("gain", 2.0, gain_attributes)}
      {variable("total", 1.0)}
      {variable("spare", 0.0)}
      func.func @f(%x: tensor<f32>, {bound("%gain", "gain")}, {bound("%total", "total")},
                   {bound("%again", "total")}, {bound("%spare", "spare")}) -> tensor<f32>
          attributes {{tf_saved_model.exported_names = ["f"]}} {{
        %g = "tf.ReadVariableOp"(%gain) : ({HANDLE}) -> tensor<f32>
        %step = "tf.Mul"(%x, %g) : (tensor<f32>, tensor<f32>) -> tensor<f32>
        "tf.AssignAddVariableOp"(%total, %step) : ({HANDLE}, tensor<f32>) -> ()
        %t = "tf.ReadVariableOp"(%again) : ({HANDLE}) -> tensor<f32>
        return %t : tensor<f32>
      }}
    }}"""


def mutability(module):
    declared = module.symbols().items()
    return {name: "is_mutable" in op.attributes for name, op in declared if name != "f"}


def test_repeated_bindings_merge():
    module = assert_same_values(model(), "tf-saved-model-dedup-bound-input-binding-pass")
    assert len(functions(module)[0].arguments) == 4


def test_unused_globals_go_and_unwritten_ones_are_immutable():
    module = assert_same_values(model(), "tf-saved-model-optimize-global-tensors")
    assert mutability(module) == {"gain": False, "total": True}


def test_exported_global_stays_mutable():
    text = model('tf_saved_model.exported_names = ["gain"],')
    assert mutability(run_passes(text, "tf-saved-model-optimize-global-tensors"))["gain"]


def test_freezing_refuses_a_written_global_unless_allowed():
    optimize, freeze = (
        "tf-saved-model-optimize-global-tensors",
        "tf-saved-model-freeze-global-tensors",
    )
    with pytest.raises(ModelError, match="'total' is not only read"):
        run_passes(model(), optimize, freeze)
    module = assert_same_values(model(), optimize, f"{freeze}=allow-mutable-tensors=true")
    assert mutability(module) == {"total": True}


def test_written_global_becomes_a_variable_that_is_initialized_once():
    module = run_passes(
        model(),
        "tf-device-decompose-resource-ops",
        "tf-saved-model-freeze-variables",
        "tfl-legalize-tf",
        "tfl-insert-call-once-op",
    )
    assert op_names(module)[0] == "tfl.call_once"
    assert all(name.startswith("tfl.") for name in op_names(module))
    call = Evaluator(module)
    assert [call({"input_0": np.float32(3)})["output_0"] for _ in range(2)] == [7, 13]


def test_assets_become_their_names():
    check(
        """
        "tf_saved_model.asset"() {sym_name = "words", filename = "assets/words.txt"} : () -> ()
        // CHECK-NOT: tf_saved_model.asset
        // CHECK: @f()
        // CHECK: "assets/words.txt"
        func.func @f(%path: tensor<!tf_type.string> {tf_saved_model.bound_input = @words})
            -> tensor<!tf_type.string> {
          return %path : tensor<!tf_type.string>
        }""",
        "tf-saved-model-freeze-assets",
    )
