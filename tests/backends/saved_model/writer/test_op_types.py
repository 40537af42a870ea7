"""The table of OpDefs, against TensorFlow's registry."""

from tensorflow.core.framework import types_pb2
from tensorflow.python.framework import op_def_registry

from tensorkiln.backends.saved_model.writer.op_types import NOT_IN_OP_DEF
from tensorkiln.backends.saved_model.writer.operators import signature_for
from tensorkiln.dialects import tf
from tensorkiln.ir import OPS

# Passes remove these before a SavedModel is written.
REMOVED = tf.Const, tf.Functional, tf.PartitionedCall, tf.NoOp, tf.Identity, tf.Superseded


def written_ops():
    for name, kind in OPS.items():
        is_kept = not issubclass(kind, REMOVED) or issubclass(kind, tf.Fused) or kind is tf.Identity
        if name.startswith("tf.") and is_kept and (definition := op_def_registry.get(name[3:])):
            yield kind, definition


def spelled(definition):
    def type_of(argument):
        fixed = "." + types_pb2.DataType.Name(argument.type)[3:].lower()
        listed = argument.type_list_attr and f"[{argument.type_list_attr}]"
        return argument.type_attr or listed or fixed

    def length_of(argument):
        return argument.number_attr and f"*{argument.number_attr}"

    inputs = [x for x in definition.input_arg if x.name != "host_args"]
    told = {"", *(x.type_attr for x in inputs)}
    outputs = []
    for x in definition.output_arg:
        rest = type_of(x) * (x.type_attr not in told or bool(x.type_list_attr)) + length_of(x)
        outputs.append(x.name + (rest and f":{rest}"))
    return [type_of(x) + length_of(x) for x in inputs], outputs


def test_each_op_has_its_signature():
    right = {definition.name: spelled(definition) for _, definition in written_ops()}
    assert len(right) > 300
    assert {name: signature_for(name) for name in right} == right


def test_attributes_that_tensorflow_lacks_are_listed():
    lacking = {
        definition.name: " ".join(names)
        for kind, definition in written_ops()
        if (
            names := [
                x for x in kind.fields.attributes if x not in {a.name for a in definition.attr}
            ]
        )
    }
    assert lacking == NOT_IN_OP_DEF
