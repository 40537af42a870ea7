"""Fused recurrent layers. They update their state operands in place, from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.common.functions import sigmoid
from tensorkiln.dialects.tfl.base import Activation, TflOp, as_held, real_values, stored
from tensorkiln.dialects.tfl.kernel import REALS, Kernel
from tensorkiln.dialects.tfl.storage import STATE_NAMES
from tensorkiln.ir import I8, Array, Machine, Shape, Value

Arrays = dict[str, Any]  # Real values by operand name; None for one that is left out.


class Recurrent(TflOp):
    """Integer kernels round within each time step, which these semantics do not."""

    input: Value
    pure = False
    foldable = False

    @property
    def is_hybrid(self) -> bool:
        return self.input.element.is_float and any(stored(x) is I8 for x in self.inputs)

    def step(self, x: Array, arrays: Arrays) -> Any:
        """Returns the output for one time step. It replaces the states in `arrays`."""
        raise NotImplementedError

    def run(self, arrays: Arrays) -> Any:
        if not hasattr(self, "time_major"):
            return self.step(arrays["input"], arrays)
        axis = 0 if self.time_major else 1
        return np.stack([self.step(x, arrays) for x in np.moveaxis(arrays["input"], axis, 0)], axis)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        held = dict(zip(self.fields.operands, operands))
        keys = dict(zip(self.states, self.state_keys))
        held |= {name: machine.state[key] for name, key in keys.items() if key in machine.state}
        arrays = {name: real_values(getattr(self, name), array) for name, array in held.items()}
        output = self.run(arrays)
        for name, key in keys.items():
            state = arrays[name].reshape(held[name].shape)
            machine.state[key] = as_held(getattr(self, name), state)
        return [as_held(self.result, output)]

    @property
    def state_keys(self) -> Sequence[Any]:
        return self.attributes.get(STATE_NAMES) or [*map(self._state_key, self.states)]

    def _state_key(self, name: str) -> Any:
        """Returns a state's key: ops share a variable, but a constant only initializes each."""
        value = getattr(self, name)
        return value if value.constant is None else (self, name)


class LongShortTermMemory(Recurrent):
    """Without input-gate weights, that gate is 1 − forget. A clip of 0 is none."""

    input_to_input_weights: Value | None
    input_to_forget_weights: Value
    input_to_cell_weights: Value
    input_to_output_weights: Value
    recurrent_to_input_weights: Value | None
    recurrent_to_forget_weights: Value
    recurrent_to_cell_weights: Value
    recurrent_to_output_weights: Value
    cell_to_input_weights: Value | None
    cell_to_forget_weights: Value | None
    cell_to_output_weights: Value | None
    input_gate_bias: Value | None
    forget_gate_bias: Value
    cell_gate_bias: Value
    output_gate_bias: Value
    projection_weights: Value | None
    projection_bias: Value | None
    output_state: Value
    cell_state: Value
    input_layer_norm_coefficients: Value | None = None
    forget_layer_norm_coefficients: Value | None = None
    cell_layer_norm_coefficients: Value | None = None
    output_layer_norm_coefficients: Value | None = None
    fused_activation_function: Activation = Activation.TANH
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    asymmetric_quantize_inputs: bool = False
    states = ("output_state", "cell_state")

    def result_shape(self) -> Shape:
        weights = self.projection_weights or self.input_to_output_weights
        return (*self.input.shape[:-1], weights.shape[0])

    def step(self, x: Array, arrays: Arrays) -> Any:
        output, cell = (arrays[name].reshape(len(x), -1) for name in self.states)

        def gate(name: str, cell: Array) -> Any:
            recurrent = arrays[f"recurrent_to_{name}_weights"]  # A vector, if it is diagonal.
            total = x @ arrays[f"input_to_{name}_weights"].T
            total += output * recurrent if recurrent.ndim == 1 else output @ recurrent.T
            if (peephole := arrays.get(f"cell_to_{name}_weights")) is not None:
                total += cell * peephole
            if (gain := arrays[f"{name}_layer_norm_coefficients"]) is not None:
                total -= total.mean(-1, keepdims=True)
                total *= gain / np.sqrt(total.var(-1, keepdims=True) + 1e-8)
            return total + arrays[f"{name}_gate_bias"]

        activate, forget = self.fused_activation_function, sigmoid(gate("forget", cell))
        admit = sigmoid(gate("input", cell)) if self.input_to_input_weights else 1 - forget
        cell = _clipped(forget * cell + admit * activate(gate("cell", cell)), self.cell_clip)
        output = sigmoid(gate("output", cell)) * activate(cell)
        if self.projection_weights:
            bias = arrays["projection_bias"] if self.projection_bias else 0
            output = _clipped(output @ arrays["projection_weights"].T + bias, self.proj_clip)
        arrays["output_state"], arrays["cell_state"] = output, cell
        return output


def _clipped(x: Array, limit: float) -> Any:
    return np.clip(x, -limit, limit) if limit > 0 else x


class LSTM(LongShortTermMemory, name="tfl.lstm"):
    kernel = Kernel(["1.7", "1.10", "1.14", "2.3"], types=REALS)

    def features(self) -> dict[int, bool]:
        return {3: self.is_hybrid, 4: self.is_hybrid and self.asymmetric_quantize_inputs}


class UnidirectionalSequenceLSTM(LongShortTermMemory, name="tfl.unidirectional_sequence_lstm"):
    time_major: bool = False
    diagonal_recurrent_tensors: bool = False
    kernel = Kernel(["1.13.1", "1.14", "2.5", "2.12"], types={"f32", "qi8", "qi16"})

    def features(self) -> dict[int, bool]:
        asymmetric = self.is_hybrid and self.asymmetric_quantize_inputs
        return {2: self.is_hybrid, 3: asymmetric, 4: self.diagonal_recurrent_tensors}


class SimpleRecurrence(Recurrent):
    """state = activation(input @ weights.T + state @ recurrent_weights.T + bias)"""

    weights: Value
    recurrent_weights: Value
    bias: Value
    state: Value
    fused_activation_function: Activation = Activation.TANH
    asymmetric_quantize_inputs: bool = False
    states = ("state",)

    def result_shape(self) -> Shape:
        return (*self.input.shape[:-1], self.weights.shape[0])

    def step(self, x: Array, arrays: Arrays) -> Any:
        total = x @ arrays["weights"].T + arrays["state"] @ arrays["recurrent_weights"].T
        arrays["state"] = self.fused_activation_function(total + arrays["bias"])
        return arrays["state"]

    def features(self) -> dict[int, bool]:
        return {2: self.is_hybrid, 3: self.is_hybrid and self.asymmetric_quantize_inputs}


class RNN(SimpleRecurrence, name="tfl.rnn"):
    kernel = Kernel(["1.5", "1.14", "2.3"], types={"f32"})


class UnidirectionalSequenceRNN(SimpleRecurrence, name="tfl.unidirectional_sequence_rnn"):
    time_major: bool = False
    kernel = Kernel(["1.14", "1.14", "2.3"], types={"f32"})


class SVDF(Recurrent, name="tfl.svdf"):
    """Each filter weighs its latest responses to the input; `rank` filters sum to one unit."""

    feature_weights: Value
    time_weights: Value
    bias: Value | None
    state: Value
    rank: int
    fused_activation_function: Activation = Activation.NONE
    asymmetric_quantize_inputs: bool = False
    states = ("state",)
    kernel = Kernel(["1.5", "1.14", "2.2", "2.3"], types={"f32", "qi8"})
    versions = {"i8": 3}

    def result_shape(self) -> Shape:
        return self.input.shape[0], self.feature_weights.dim(0) // self.rank

    def step(self, x: Array, arrays: Arrays) -> Any:
        history = arrays["state"].reshape(len(x), *arrays["time_weights"].shape)
        latest = x @ arrays["feature_weights"].T
        arrays["state"] = np.concatenate([history[..., 1:], latest[..., None]], -1)
        responses = (arrays["state"] * arrays["time_weights"]).sum(-1)
        units = responses.reshape(len(x), -1, self.rank).sum(-1)
        return self.fused_activation_function(units + arrays["bias"] if self.bias else units)

    def features(self) -> dict[int, bool]:
        return {2: self.is_hybrid, 4: self.is_hybrid and self.asymmetric_quantize_inputs}
