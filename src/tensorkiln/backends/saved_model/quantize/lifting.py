"""Outlines the quantizable ops of a float graph as calls of composite functions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.backends.saved_model.optimize import is_channels_first, optimize_tf
from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.ir import F32, I8, Module, Op, Symbol, Value
from tensorkiln.quantize.lifting.backend import lookup_unit, pair_result
from tensorkiln.quantize.lifting.outline import TRAIT, Form, QuantizableUnit, only_user, outline
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.rewrite import Rule, apply_rules, fold, register_pass, rule
from tensorkiln.transforms.legalize_tf.fake_quant import trained_grid

_KINDS: dict[type[Op], str] = {
    tf.Conv2D: "conv2d",
    tf.DepthwiseConv2dNative: "depthwise_conv2d",
    tf.Conv3D: "conv3d",
    tf.MatMul: "matmul",
    tf.BatchMatMulV2: "batch_matmul",
    tf.Einsum: "einsum",
}
_COPYING = tf.Identity, tf.Reshape, tf.Squeeze, tf.ExpandDims, tf.Transpose, tf.MaxPool


def folding_all_but(*kinds: type[Op]) -> Rule:
    @rule
    def fold_constants(op: Op) -> list[Value] | None:
        is_known = all(x.constant is not None for x in op.inputs)
        return fold(op) if is_known and not isinstance(op, kinds) else None

    return fold_constants


@register_pass("quant-convert-fake-quant-to-qdq")
def fake_quant_to_casts(module: Module) -> None:
    """Turn the ranges that training learned into `quantfork.qcast` and `dcast`."""
    trained = tf.FakeQuant, tf.QuantizeAndDequantizeV2
    if any(isinstance(op, trained) for op in module.walk()):
        apply_rules(module, [folding_all_but(*trained)], folding=False)
        apply_rules(module, [fake_quant_to_pair], folding=False)


@rule
def fake_quant_to_pair(op: tf.FakeQuant | tf.QuantizeAndDequantizeV2) -> Op | None:
    """fake_quant(x, min, max)  ->  dcast(qcast(x))"""
    grid = trained_grid(op)
    if grid is None or grid[1].storage is not I8:  # TensorFlow's integer kernels take no other.
        return None
    return DequantizeCast(QuantizeCast.to(*grid))


@register_pass("quant-prepare-lifting")
def prepare_lifting(module: Module) -> None:
    """Fold batch norm, make a BiasAdd of each bias, and carry trained ranges past copying ops."""
    optimize_tf(module)
    for op in module.walk():
        source = op.inputs[0].op if isinstance(op, _COPYING) else None
        if not isinstance(source, DequantizeCast) or not source.element.is_per_tensor:
            continue
        if not any(isinstance(user, QuantizeCast) for user in op.result.users):
            pair_result(op, source.element)


@register_pass("quant-lift-quantizable-spots-as-functions")
def lift_units(module: Module, *, target_opset: str = "TF") -> None:
    """Move each contraction, with its bias and activation, into a composite function.

    A call that the op set cannot quantize gets no `_tfl_quant_trait`.
    """
    calls = outline(module, _unit_at, _partitioned_call)
    backend = TfBackend(module, OpSet.named(target_opset))
    for call in calls:
        if backend.veto(call, PRECISIONS["int8"]):
            del call.attributes[TRAIT]


def _partitioned_call(function: Func, arguments: Sequence[Value]) -> tf.PartitionedCall:
    named = {"f": Symbol(function.sym_name)}
    return tf.PartitionedCall.build(arguments, named, function.type.results)


def _unit_at(op: Op) -> QuantizableUnit | None:
    if isinstance(op, tf.GatherV2):
        return lookup_unit(op)
    kind = _KINDS.get(type(op))
    if kind is None or op.result.element is not F32 or len(op.inputs) != 2 or is_channels_first(op):
        return None
    ops, arguments, form = [op], op.inputs, Form(kind)
    biased = only_user(op)
    if isinstance(biased, tf.BiasAdd) and biased.value is op.result and not biased.channels_first:
        ops, arguments, form = [op, biased], [*arguments, biased.bias], Form(kind, has_bias=True)
    if isinstance(last := only_user(ops[-1]), tf.Relu | tf.Relu6):
        ops, form = [*ops, last], form._replace(activation=last.name.removeprefix("tf.").lower())
    return QuantizableUnit(form, ops, arguments)
