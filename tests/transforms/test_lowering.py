from support.mlir import assert_same_values, op_names
from support.nn_graphs import module_of, normal
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.text import print_module
from tensorkiln.transforms.legalize_tf import in_builtins
from tensorkiln.transforms.lowering import lower

TEXT = print_module(module_of(lambda x: b.op(nn.Silu, b.op(nn.Gelu, x)), normal(2, 3)))


def test_only_what_is_not_supported_is_decomposed():
    module = assert_same_values(TEXT, lambda x: lower(x, lambda op: isinstance(op, nn.Gelu)))
    assert op_names(module) == ["nn.gelu", "tf.Sigmoid", "tf.Mul"]


def test_a_formula_in_builtins_expands_the_nn_ops_inside_it():
    def graph(x):
        return b.Expr(in_builtins(nn.LeakyRelu(x.value, 0.1)))

    assert op_names(module_of(graph, normal(2, 3))) == [
        "tfl.relu",
        "tfl.minimum",
        "tfl.mul",
        "tfl.add",
    ]
