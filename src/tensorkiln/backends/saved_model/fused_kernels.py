"""activation(bias_add(contraction(x, w), b))  ->  one kernel, where the device has it."""

from __future__ import annotations

import re

from tensorkiln.backends.saved_model.cpu_kernels import is_grouped
from tensorkiln.dialects import tf
from tensorkiln.ir import BF16, F32, F64, Module, Op, Value
from tensorkiln.rewrite import apply_rules, register_pass, require, rule


@register_pass("tf-fused-kernel-matcher")
def fuse_kernels(module: Module, *, default_device: str = "CPU") -> None:
    """Merge Conv2D or MatMul, BiasAdd and an activation into _FusedConv2D or _FusedMatMul.

    `default-device` stands for the `device` of the ops that name none.
    """

    @rule
    def fuse_activation(op: tf.Relu | tf.Relu6 | tf.Elu) -> Op | None:
        """activation(bias_add(contraction(x, w), b))  ->  fused(x, w, b)"""
        match op.inputs[0]:
            case Value(tf.BiasAdd() as biased) as value if value.used_once:
                return _fused(biased, op, default_device)
        return None

    @rule
    def fuse_bias(op: tf.BiasAdd) -> Op | None:
        """bias_add(contraction(x, w), b)  ->  fused(x, w, b)"""
        return _fused(op, None, default_device)

    apply_rules(module, [fuse_activation], folding=False)
    apply_rules(module, [fuse_bias], folding=False)


def _fused(biased: tf.BiasAdd, activation: Op | None, default_device: str) -> Op | None:
    product = biased.value.op
    if not isinstance(product, tf.Conv2D | tf.MatMul) or not biased.value.used_once:
        return None
    require(product.block is biased.block is (activation or biased).block, "they are apart")
    device = product.attributes.get("device") or default_device
    if re.search(r"(^|[/:])gpu(:|$)", device, re.IGNORECASE):
        is_known = isinstance(product, tf.Conv2D) and isinstance(activation, tf.Relu)
        require(is_known, "a GPU fuses only Conv2D, BiasAdd and Relu")
    names = [op.name.removeprefix("tf.").removesuffix("V1") for op in (biased, activation) if op]
    attributes = product.attributes | {"fused_ops": tuple(names), "epsilon": 0.0}
    operands, types = [*product.inputs, biased.bias], [(activation or biased).result.type]
    if isinstance(product, tf.MatMul):
        is_gradient = attributes.get("grad_a") or attributes.get("grad_b")
        require(product.a.element in (F32, BF16) and not is_gradient, "it has no fused kernel")
        return tf.FusedMatMul.build(operands, attributes, types, loc=product.loc)
    require(product.input.element in (F32, F64), "it has no fused kernel")
    require(product.channels_first == biased.channels_first, "their data formats differ")
    require(not is_grouped(product), "the fused kernel takes no groups")
    return tf.FusedConv2D.build(operands, attributes | {"num_args": 1}, types, loc=product.loc)
