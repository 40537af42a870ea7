"""Ops with a pole at zero, such as log and rsqrt, which magnify the smallest values most.

They need their operand to a relative precision, and integers give an absolute one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tensorkiln.backends.tflite.quantize.weights import is_layer
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Op, Value
from tensorkiln.quantize.parameters import Range
from tensorkiln.transforms.matching import activation_of

# The int16 kernels interpolate in a table of 512 intervals, whose first four are far from straight.
MAX_RATIO = 32

_ACTIVATIONS = (
    *(tfl.Relu, tfl.Relu6, tfl.ReluN1To1, tfl.Relu0To1, tfl.LeakyRelu, tfl.PRelu, tfl.Elu),
    *(tfl.Gelu, tfl.HardSwish, tfl.Tanh, tfl.Logistic, tfl.Exp, tfl.Softmax, tfl.LogSoftmax),
)


def log_front_end(function: Func) -> set[Op]:
    """Returns each logarithm of filter banks, as in a log-mel spectrogram, with all that feeds it.

    A filter bank differs from a network's layer by having no activation function after it.
    """
    filtered: set[Op] = set()  # At or after a layer.
    learned: set[Op] = set()  # At or after the activation function of a layer.
    for op in function.body.block:
        producers = {x.op for x in op.inputs}
        if is_layer(op) or producers & filtered:
            filtered.add(op)
            activates = isinstance(op, _ACTIVATIONS) or activation_of(op) != tfl.Activation.NONE
            if activates or op.regions or producers & learned:
                learned.add(op)
    stack: list[Op] = [op for op in filtered - learned if isinstance(op, tfl.Log)]
    found = set(stack)
    while stack:
        producers_left = {x.op for x in stack.pop().inputs if x.op} - found
        found |= producers_left
        stack += producers_left
    return found


def ops_near_poles(ops: Iterable[Op], ranges: Mapping[Value, Range]) -> set[Op]:
    """Returns each log, sqrt and rsqrt whose operand comes near zero, with the ops that compute
    that operand from signed values, such as a variance, and those that multiply by an rsqrt."""

    def nears_zero(value: Value) -> bool:
        return value in ranges and 0 <= MAX_RATIO * ranges[value][0] < ranges[value][1]

    poles = [op for op in ops if isinstance(op, tfl.Log | tfl.Sqrt | tfl.Rsqrt)]
    stack: list[Op] = [op for op in poles if nears_zero(op.inputs[0])]
    inverses = [op.result for op in stack if isinstance(op, tfl.Rsqrt)]
    found = set(stack)
    while stack:
        for value in filter(nears_zero, stack.pop().inputs):
            if value.op and value.op not in found and not is_layer(value.op):
                found.add(value.op)
                stack.append(value.op)
    return found | {user for x in inverses for user in x.users if isinstance(user, tfl.Mul)}
