"""Where each tensor lives and how it is held, and which ops fuse into the kernel before them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.tfl.base import quantized_element, real_values
from tensorkiln.ir import Array, Op, Value
from tensorkiln.runtime.native.image import Extents
from tensorkiln.runtime.native.kernels.depthwise import multiplies_bytes
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.margins import fill_band, fill_margin
from tensorkiln.runtime.native.kernels.winograd import overhang
from tensorkiln.runtime.native.lowering.formulas import formula
from tensorkiln.runtime.native.lowering.layouts import (
    empty_port,
    owns_padding,
    staggered,
    wanted_margin,
    wanted_order,
    window_margin,
    zero_in,
)
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.support.tensors import INTEGERS
from tensorkiln.runtime.native.vectors import Register
from tensorkiln.runtime.native.views import Length, Margin, Size, View, capacity_of

MAX_FUSED = 4  # Each is repeated for every register of a tile, and has an address for every row.
SMALL_TENSOR = 64 << 10  # Elements that stay in the second-level cache, even as floats.
SMALL_MODEL = 512 << 10  # Weights that stay in some cache from call to call.

T = TypeVar("T")


class Fusion(NamedTuple):
    """Ops that become one kernel, which `lower` emits in the place of the last."""

    kind: str
    ops: list[Op]
    lower: Callable[[Context], None]


class Context:
    def __init__(self, plan: Plan, functions: Sequence[Func]) -> None:
        self.plan = plan
        self.layers = [op for x in functions for op in x.body.walk() if isinstance(op, kinds.Layer)]
        weights = sum(math.prod(op.filter.static_shape) for op in self.layers)
        self.weights_stay_in_cache = weights <= SMALL_MODEL
        self.shares_weights = len(functions) > 1  # Then they are packed to suit any number of rows.
        self.views: dict[Value, View] = {}
        self.extents: dict[Value, list[list[Size]]] = {}  # Of padded values. See `parts`.
        self.numbers: dict[Op, int] = {}  # Each op's position in a walk of its function.
        self.writable: set[Value] = set()  # Arguments whose memory no other value shares.
        self.faults: list[View] = []
        self._packed: dict[Hashable, Any] = {}
        self.fused: set[Op] = set()
        self.group: list[Op] = []  # The op that is being lowered, and those fused into it.

    def packed(self, key: Hashable, pack: Callable[[], T]) -> T:
        """Returns the constants that `pack` gave for this key, which all functions share."""
        if key not in self._packed:
            self._packed[key] = pack()
        packed: T = self._packed[key]
        return packed

    def view(self, value: Value) -> View:
        if value not in self.views:
            array = constant_array(value)
            self.views[value] = View.constant(array, zero=zero_in(array.dtype, value))
        view = self.views[value]
        return self._sized(view, value) if value in self.extents else view

    def parts(self, value: Value) -> list[list[Size]]:
        """Returns for each axis the sizes that were merged into it, of which most have one."""
        return self.extents.get(value) or [[size] for size in value.static_shape]

    def sizes(self, value: Value) -> list[Size]:
        """Returns the size of each axis. One of several parts counts with its padding."""
        parts = zip(self.parts(value), value.static_shape)
        return [size if rest else first for (first, *rest), size in parts]

    def _sized(self, view: View, value: Value) -> View:
        view = view.with_sizes(())
        for parts, stride in zip(self.parts(value), view.strides):
            for part in reversed(parts):
                if isinstance(part, Length) and stride > 0:
                    view.lengths[stride] = part
                stride *= capacity_of(part)
        return view

    def lengths_port(self, value: Value, extents: Extents) -> View:
        """Returns the port of a padded function's dynamic sizes."""
        port = self.allocate(value)
        cells = [port[entry, ...] for entry in range(port.shape[0])]
        for padded, axes in extents.items():
            self.extents[padded] = [
                [x if isinstance(x, int) else Length(cells[x.entry], x.capacity) for x in parts]
                for parts in axes
            ]
        return port

    def input_port(self, value: Value) -> View:
        if self._dtype_of(value) == value.dtype:
            return self.allocate(value)
        port = empty_port(value)
        map_reduce(self.plan, port, Epilogue.into(self.allocate(value)))
        return port

    def output_port(self, value: Value) -> View:
        view = self.view(value)
        if view.array.dtype == value.dtype and not view.buffer.is_constant:
            return view
        return self.copy(view, empty_port(value).with_sizes(view.sizes))

    def allocate(self, value: Value) -> View:
        """Allocates a value, with the margin that its users want."""
        dtype, margin = self._dtype_of(value), wanted_margin(value)
        order = wanted_order(value)
        shape = tuple(value.static_shape[axis] for axis in order)
        view = self._image(shape, dtype, zero_in(dtype, value), margin)
        view = view if margin else view.moveaxis(range(value.rank), order)
        self.views[value] = view
        return self.view(value)

    def stand_in(self, value: Value, dtype: Any = None) -> View:
        """Returns a view of the shape and type that a value would have, for no kernel to touch."""
        dtype = np.dtype(dtype or self._dtype_of(value))
        return View.empty(value.static_shape, dtype, zero_in(dtype, value))

    def _dtype_of(self, value: Value) -> np.dtype[Any]:
        """Returns float32, or the type in which a dot product or depthwise layer takes it."""
        if value.element in INTEGERS:
            return value.dtype
        is_small = math.prod(value.static_shape) <= SMALL_TENSOR
        as_floats = is_small and all(map(self._multiplies_floats, value.users))
        if as_floats or not quantized_element(value):
            return np.dtype(np.float32)
        return np.dtype(self.plan.target.dot.dtype)

    def _multiplies_floats(self, op: Op) -> bool:
        is_depthwise = isinstance(op, tfl.DepthwiseConv2D)
        return is_depthwise and not multiplies_bytes(self.plan.target, op.inputs[1].dim(1))

    def _image(self, shape: tuple[int, ...], dtype: Any, zero: int, margin: Margin | None) -> View:
        if margin is None:
            return staggered(shape, dtype, zero)
        batch, height, width, channels = shape
        (top, bottom), (left, right) = margin.pads
        padded_shape = batch, top + height + bottom, left + width + right, channels
        padded = View.empty(padded_shape, dtype, zero)
        fill_margin(self.plan, padded, margin)
        inner = padded[:, top : top + height, left : left + width]
        inner.margin = margin
        return inner

    def copy(self, source: View, target: View | None = None) -> View:
        target = target or source.like(zero=source.zero)
        map_reduce(self.plan, source, Epilogue.into(target))
        return target

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def with_dense_rows(self, view: View) -> View:
        return view if view.has_dense_rows else self.copy(view)

    def as_rows(self, view: View, shape: tuple[int, ...]) -> View:
        is_ready = view.shape == shape and view.has_dense_rows
        return view if is_ready else self.dense(view).reshape(*shape)

    def held_as(self, value: Value, dtype: Any) -> View:
        view = self.view(value)
        if view.array.dtype == dtype:
            return view
        return self.copy(view, view.like(dtype, zero_in(np.dtype(dtype), value)))

    def padded(self, value: Value, image: View, margin: Margin, after: Sequence[int]) -> View:
        """Returns a value's image with its margin, by a copy unless its producer left one.

        A dynamic axis also gets the margin's fill for `after` positions past its size.
        """
        sizes = self.sizes(value)
        bands = [(x, n) for x, n in enumerate(after, 1) if n and isinstance(sizes[x], Length)]
        has_pads = bool(np.any(margin.pads))
        is_framed = image.margin and image.margin.covers(margin)
        if not is_framed and (has_pads or (bands and not owns_padding(value, margin.fill))):
            framed = self._image(image.shape, image.array.dtype, image.zero, margin)
            image = self.copy(image, framed.with_sizes(sizes))
        for axis, depth in bands:
            fill_band(self.plan, image, axis, sizes[axis], depth, margin.fill)
        return image.grown(margin.pads) if has_pads else image

    def windowed(self, op: tfl.Convolution | tfl.Pool2D, image: View) -> View:
        """Returns an op's input with the padding that its windows read."""
        margin, window = window_margin(op), op.window
        is_same, is_tiled = window.padding is tfl.Padding.SAME, isinstance(op, tfl.Conv2D)
        reaches = zip(window.spans, overhang(window))
        after = [span // 2 * is_same + more * is_tiled for span, more in reaches]
        return self.padded(op.input, image, margin, after)

    def epilogue(self, op: Op, *stages: Stage) -> Epilogue:
        """Returns `stages`, which give the op's result, then the elementwise ops fused after it."""
        chain, value = self.fuse(op, *stages)
        return Epilogue.into(self.allocate(value), *chain)

    def fuse(self, op: Op, *stages: Stage) -> tuple[list[Stage], Value]:
        """Returns the stages of `epilogue`, and the value that they give."""
        value, chain = op.result, list(stages)
        while len(chain) - len(stages) < MAX_FUSED and (users := self._fusible_users(value)):
            chain.append(_gated(*users) if users[1:] else self.stage(users[0], value))
            self.absorb(*users)
            value = users[-1].result
        return chain, value

    def absorb(self, *ops: Op) -> None:
        """Makes ops a part of the kernel that is being lowered."""
        self.fused.update(ops)
        self.group = [*self.group, *ops]

    def _fusible_users(self, value: Value) -> list[Op]:
        """Returns its only user, or the gate and the product of `x · gate(x)`."""
        users = sorted(value.users, key=lambda op: len(op.inputs))
        if not all(isinstance(op, kinds.ELEMENTWISE) and op not in self.fused for op in users):
            return []
        if any(op.block is not value.block for op in users):
            return []
        if value.used_once:
            (user,) = users
            is_ready = all(x is value or x in self.views or tfl.is_weight(x) for x in user.inputs)
            return users if is_ready and user.result.shape == value.shape else []
        if [len(op.inputs) for op in users] != [1, 2]:
            return []
        gate, product = users
        return users if gate.result.used_once and gate.result in product.inputs else []

    def stage(self, op: Op, incoming: Value) -> Stage:
        """Returns an elementwise op as a function of one of its operands."""
        place, function = op.inputs.index(incoming), formula(op)

        def apply(value: Register, *others: Register) -> Register:
            return function(*others[:place], value, *others[place:])

        return Stage(apply, [self.view(x) for at, x in enumerate(op.inputs) if at != place])


def _gated(gate: Op, product: Op) -> Stage:
    inner, outer = formula(gate), formula(product)
    return Stage(lambda x: outer(*(inner(x) if y.op is gate else x for y in product.inputs)))


def constant_array(value: Value) -> Array:
    if isinstance(value.op, tfl.Dequantize):
        return np.asarray(real_values(value.op.input, value.op.input.array), np.float32)
    return value.array
