"""Layers that run a cell along a sequence, and the wrappers that are used with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.activations import ALONG_AN_AXIS, as_mask
from tensorkiln.frontends.keras.layers.cells import (
    States,
    project,
    stacked_cells,
    state_widths,
    step,
)
from tensorkiln.frontends.keras.layers.spatial import is_channels_first
from tensorkiln.frontends.keras.serialization import as_list, flatten, map_leaves
from tensorkiln.ir import Block, Declined, Region

MAX_UNROLLED = 4096  # Time steps. A longer sequence becomes a loop, whatever the layer asks for.

_CELL_OPTIONS = (
    *("units", "activation", "recurrent_activation", "use_bias", "reset_after"),
    *("filters", "kernel_size", "strides", "padding", "dilation_rate"),
)


def _passes_masks(layer: Layer) -> bool:
    """Returns whether these layers propagate masks. In Keras 3.16 they use one, but do not."""
    return not layer.since(3, 16)


def _mask_handed_on(layer: Layer, x: Expr, mask: Expr | None) -> Expr | None:
    """Returns the mask to propagate, even if an initial state kept it from the layer."""
    if not _passes_masks(layer):
        return None
    return layer.mask_of(x) if mask is None else mask


def _build(layer: Layer) -> None:
    layer.disregard("unit_forget_bias", "implementation", "use_cudnn", "input_dim", "input_length")
    if layer.kind == "RNN":
        layer.add_part("cell", layer["cell"])
    else:
        options = {key: layer.get(key) for key in _CELL_OPTIONS if key in layer.options}
        layer.add_own_part("cell", f"{layer.kind.rstrip('123D')}Cell", **options)


@translates(
    "RNN", "SimpleRNN", "GRU", "LSTM", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", build=_build
)
def recurrent(layer: Layer, inputs: Any, initial_state: Any = None, mask: Any = None) -> Any:
    x, *given = (leaf for leaf in flatten([inputs, initial_state]) if leaf is not None)
    mask = flatten(mask)[0]
    output_mask, time_axis = _mask_handed_on(layer, x, mask), 0 if layer.get("time_major") else 1
    x = b.move_axis(x, time_axis, 1)
    mask = None if mask is None else b.move_axis(mask, time_axis, 1)
    if first := is_channels_first(layer):
        if {layer.get("activation"), layer.get("recurrent_activation")} & ALONG_AN_AXIS:
            raise Declined("with channels first, its activation would mix positions")
        x, given = b.move_axis(x, 2, -1), [b.move_axis(state, 1, -1) for state in given]

    cells = stacked_cells(layer.parts["cell"])
    if x.rank == 3:
        projected = project(cells[0], x)
    else:
        projected = _split_time(project(cells[0], _merge_time(x)), x)
    states = _first_states(layer, projected, state_widths(cells), [*map(layer.floats, given)])
    y, states = _Scan(layer, cells, projected, mask).run(states)
    for handle, state in zip(layer.state, states):
        layer.emit(state)
        layer.program.block.insert([tf.AssignVariableOp(handle, state.value)], None, layer.name)

    if first:
        y = b.move_axis(y, -1, 2 if layer["return_sequences"] else 1)
        states = [b.move_axis(state, -1, 1) for state in states]
    if layer["return_sequences"]:
        y = b.move_axis(y, 1, time_axis)
        layer.set_mask(y, output_mask)
    return [y, *states] if layer.get("return_state") else y


@translates(
    "CuDNNLSTM",
    "CuDNNGRU",
    build=lambda layer: layer.declare(kernel=True, recurrent_kernel=True, bias=True),
)
def cudnn_recurrent(layer: Layer, inputs: Any, initial_state: Any = None) -> Any:
    """Runs a cuDNN layer, which has each gate's matrix transposed and a bias for each matmul."""
    layer.disregard("unit_forget_bias")
    is_gru, units = layer.kind == "CuDNNGRU", layer["units"]
    fixed = {"activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": is_gru}
    cell = layer.add_own_part("cell", f"{layer.kind[5:]}Cell", units=units, **fixed)
    for name in ("kernel", "recurrent_kernel"):
        gates = np.hsplit(layer.weight(name), 3 if is_gru else 4)
        cell.weights[name] = np.hstack([gate.reshape(units, -1).T for gate in gates])
    biases = layer.weight("bias").reshape(2, -1)
    cell.weights["bias"] = biases if is_gru else biases.sum(0)
    return recurrent(layer, inputs, initial_state)


def _first_states(layer: Layer, projected: Expr, widths: list[int], given: States) -> States:
    batch, _, *space, _ = projected.sizes
    if given and len(given) != len(widths):
        raise ValueError(f"it has {len(widths)} states, but is given {len(given)}")
    if not layer.get("stateful"):
        return given or [b.fill([batch, *space, n], 0, projected.element) for n in widths]
    if not layer.state:
        sizes = [projected.value.dim(axis) for axis in (0, *range(2, projected.rank - 1))]
        layer.state += [
            layer.program.add_variable(layer.name, (*sizes, n), layer.element) for n in widths
        ]
    stored = [Expr(tf.ReadVariableOp(handle).result) for handle in layer.state]
    layer.emit(stored)
    if layer.keras3 or not given:
        return given or stored
    # Keras 2 starts from the given states only while the stored ones are all zero.
    has_begun = b.reduce_any(b.concat([b.reshape(state, [-1]) for state in stored], 0) != 0, 0)
    return [b.where(has_begun, old, new) for old, new in zip(stored, given)]


class _Scan:
    """Runs cells over `projected`, which is [batch, time, ...]. Masked steps change no state."""

    def __init__(
        self, layer: Layer, cells: list[Layer], projected: Expr, mask: Expr | None
    ) -> None:
        self.layer, self.cells, self.projected = layer, cells, projected
        self.length = projected.size(1)
        self.backwards = layer["go_backwards"]
        self.zeroes_masked = layer.get("zero_output_for_mask")
        while mask is not None and mask.rank < projected.rank:
            mask = b.expand_dims(mask, -1)
        self.mask = None if mask is None else as_mask(mask)

    def run(self, states: States) -> tuple[Expr, States]:
        """Returns every output or only the last, and the final states."""
        batch, _, *space, _ = self.projected.sizes
        sizes = [batch, *space, state_widths(self.cells)[-1]]
        output = b.fill(sizes, 0, self.projected.element)
        keeps_all, length = self.layer["return_sequences"], self.length
        if self.layer.get("unroll") and isinstance(length, int) and length <= MAX_UNROLLED:
            outputs = []
            for time in range(length):
                output, *states = self._advance(time, output, *states)
                outputs.append(output)
            return b.stack(outputs, 1) if keeps_all else output, states
        if not keeps_all:
            output, *states = self._loop([output, *states], self._advance)
            return output, states

        def advance_and_record(time: Expr, outputs: Expr, *carried: Expr) -> list[Expr]:
            output, *states = self._advance(time, *carried)
            start = b.vector([0, time, *[0] * (outputs.rank - 2)])
            outputs = b.op(tf.XlaDynamicUpdateSlice, outputs, b.expand_dims(output, 1), start)
            return [outputs, output, *states]

        empty = b.fill([batch, length, *sizes[1:]], 0, self.projected.element)
        sequence, _, *states = self._loop([empty, output, *states], advance_and_record)
        return sequence, states

    def _advance(self, time: b.Size, previous: Expr, *states: Expr) -> list[Expr]:
        place = self.length - 1 - time if self.backwards else time
        output, updated = step(self.cells, b.gather(self.projected, place, axis=1), list(states))
        if self.mask is None:
            return [output, *updated]
        kept = b.gather(self.mask, place, axis=1)
        output = b.where(kept, output, 0 if self.zeroes_masked else previous)
        return [output, *(b.where(kept, new, old) for new, old in zip(updated, states))]

    def _loop(self, initial: list[Expr], advance: Callable[..., list[Expr]]) -> list[Expr]:
        """Builds `for time in range(length): carried = advance(time, *carried)`."""
        layer, initial = self.layer, [b.tensor(0), *initial]
        # What the regions capture must be in place first, or it would be pulled inside them.
        layer.emit([initial, self.projected, self.mask, self.length])
        cond, body = (Block(x.value.type for x in initial) for _ in range(2))
        cond.insert([tf.Yield([(Expr(cond.arguments[0]) < self.length).value])], None, layer.name)
        time, *carried = map(Expr, body.arguments)
        with layer.program.inside(body):
            advanced = [time + 1, *advance(time, *carried)]
        body.insert([tf.Yield([x.value for x in advanced])], None, layer.name)
        loop = tf.WhileRegion([x.value for x in initial], Region(cond), Region(body))
        return [Expr(result) for result in loop.results[1:]]


_MERGES: dict[str | None, Callable[[Expr, Expr], Any]] = {
    None: lambda ahead, behind: [ahead, behind],
    "concat": lambda ahead, behind: b.concat([ahead, behind], -1),
    "sum": lambda ahead, behind: ahead + behind,
    "mul": lambda ahead, behind: ahead * behind,
    "ave": lambda ahead, behind: (ahead + behind) / 2,
}


def _build_bidirectional(layer: Layer) -> None:
    forward = layer["layer"]
    turned = forward["config"] | {"go_backwards": not forward["config"]["go_backwards"]}
    backward = layer.get("backward_layer", forward | {"config": turned})
    for attribute, entry in (("forward_layer", forward), ("backward_layer", backward)):
        options = entry["config"] | {"zero_output_for_mask": entry["config"]["return_sequences"]}
        layer.add_part(attribute, entry | {"config": options, "name": layer.name})


@translates("Bidirectional", build=_build_bidirectional)
def bidirectional(layer: Layer, inputs: Any, initial_state: Any = None, mask: Any = None) -> Any:
    x, *given = (leaf for leaf in flatten([inputs, initial_state]) if leaf is not None)
    mask, half, (forward, backward) = flatten(mask)[0], len(given) // 2, layer.parts.values()
    ahead, *states = as_list(forward(x, initial_state=given[:half] or None, mask=mask))
    behind, *more_states = as_list(backward(x, initial_state=given[half:] or None, mask=mask))
    if forward["return_sequences"]:
        behind = b.op(tf.ReverseV2, behind, b.vector([0 if forward.get("time_major") else 1]))
    merge = _MERGES[layer.choice("merge_mode", *_MERGES)]
    outputs = as_list(merge(ahead, behind))
    if forward["return_sequences"]:
        layer.set_mask(outputs, [_mask_handed_on(layer, x, mask)] * len(outputs))
    outputs += [*states, *more_states]
    return outputs[0] if len(outputs) == 1 else outputs


def _merge_time(x: Expr) -> Expr:
    """[batch, time, ...] -> [batch · time, ...]"""
    return b.reshape(x, [-1, *x.sizes[2:]])


def _split_time(y: Expr, like: Expr) -> Expr:
    batch, length = like.sizes[:2]
    sizes = [length, *y.sizes[1:]]
    is_fixed = all(isinstance(size, int) for size in sizes)
    return b.reshape(y, [like.shape[0] or -1 if is_fixed else batch, *sizes])


def _build_distributed(layer: Layer) -> None:
    wrapped = layer.add_part("layer", layer["layer"])
    if any(inner.options.get("stateful") for inner in wrapped.walk()):
        raise Declined("it holds a stateful layer")


@translates("TimeDistributed", build=_build_distributed)
def time_distributed(layer: Layer, inputs: Any, mask: Any = None) -> Any:
    """Calls the inner layer with each time step of each sample as one sample."""
    x, outer_mask = flatten(inputs)[0], flatten(mask)[0]
    merged, inner_mask = map_leaves(lambda x: None if x is None else _merge_time(x), [inputs, mask])

    def restore(result: Expr) -> Expr:
        y, own_mask, mask = _split_time(result, x), layer.mask_of(result), outer_mask
        if not layer.keras3 and own_mask is not None:
            mask = _split_time(own_mask, x)
        elif not layer.keras3 and mask is not None and mask.rank > 2:
            mask = b.reduce_any(mask, range(2, mask.rank))
        layer.set_mask(y, mask if _passes_masks(layer) else None)
        return y

    return map_leaves(restore, layer.parts["layer"](merged, mask=inner_mask))
