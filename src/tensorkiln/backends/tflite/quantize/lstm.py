"""The integer form of the fused LSTM: 8-bit weights and activations, and a 16-bit cell."""

from __future__ import annotations

import math

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.conventions import INTERMEDIATES
from tensorkiln.ir import F32, I8, I16, Quantized, Tensor, Value
from tensorkiln.quantize.parameters import bias_type, least_weight_scales, weight_type
from tensorkiln.quantize.recipe import Precision

GATES = "input", "forget", "cell", "output"
# The cell's scale must be a power of two. This range still resolves 1/8 of the output's scale.
CELL_LIMIT = 32


def veto(op: tfl.UnidirectionalSequenceLSTM, precision: Precision) -> str:
    if (precision.weights, precision.activations) != (I8, I8):
        return "its integer kernel is for int8"
    extras = op.cell_to_forget_weights, op.projection_weights, op.forget_layer_norm_coefficients
    if any(extras) or op.diagonal_recurrent_tensors:
        return "it has peepholes, a projection, layer normalization or diagonal weights"
    if op.fused_activation_function is not tfl.Activation.TANH:
        return "its integer kernel applies only tanh"
    states = op.output_state, op.cell_state
    if any(x.constant is None for x in op.inputs[1:] if x not in states):
        return "its weights are computed"
    is_shared = any(len(x.users) > 1 and x.constant is None for x in states)
    return "other ops share its state" if is_shared else ""


def quantize_parameters(op: tfl.UnidirectionalSequenceLSTM) -> None:
    """Quantizes an LSTM whose input and result are quantized, with one scale for each matrix."""
    input, result = op.input.element, op.result.element
    assert isinstance(input, Quantized) and isinstance(result, Quantized)
    operands = dict(zip(op.fields.operands, op.operands))

    def store(name: str, element: Quantized) -> None:
        operands[name] = tfl.QConst.of(element.quantize(getattr(op, name).array), element).result

    for gate in GATES if op.input_to_input_weights else GATES[1:]:
        forward, recurrent = f"input_to_{gate}_weights", f"recurrent_to_{gate}_weights"
        least = least_weight_scales(getattr(op, f"{gate}_gate_bias").array, input, result)
        weight = weight_type(getattr(op, forward).array, I8, None, least)
        store(forward, weight)
        store(f"{gate}_gate_bias", bias_type(input, weight))
        store(recurrent, weight_type(getattr(op, recurrent).array, I8, None))
    limit = min(op.cell_clip or CELL_LIMIT, CELL_LIMIT)
    cell = Quantized(I16, 2.0 ** (max(math.ceil(math.log2(limit)), 0) - 15))
    operands["output_state"] = _variable(op.output_state, result)
    operands["cell_state"] = _variable(op.cell_state, cell)
    op.set_operands(operands.values())
    # The kernel reads the hidden state's parameters from the last of five scratch tensors.
    scratch = [*[Tensor((0,), F32)] * len(GATES), Tensor((0,), result)]
    op.attributes[INTERMEDIATES] = tuple({"type": type, "name": ""} for type in scratch)


def _variable(like: Value, element: Quantized) -> Value:
    return tfl.Variable.build((), {}, [like.tensor.with_element(element)]).result
