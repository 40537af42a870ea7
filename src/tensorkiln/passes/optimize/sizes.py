"""Which open dimensions are equal. Types say only `?`; here each is a product of named unknowns.

    x: [b, t, 8]    reshape(x, [-1, 4]): [2·b·t, 4]    x + relu(x): [b, t, 8]

Equal sizes are equal in every run. Unequal ones may be too, so only equality proves anything.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import NotKnown, Op, Open, Value, entries

Axis = tuple[Value, int]


class OpenSize(NamedTuple):
    factor: int
    unknowns: tuple[Axis, ...]  # The axes where they first appear.


Size = int | OpenSize
Sizes = tuple[Size, ...]
_Partial = Sequence[Size | None]

_memory: ContextVar[dict[Value, Sizes]] = ContextVar("sizes")


@contextmanager
def remembering_sizes() -> Iterator[None]:
    """Work out each value's sizes once. Rewrites keep values equal, so the answers stay true."""
    token = _memory.set({})
    try:
        yield
    finally:
        _memory.reset(token)


def sizes(value: Value) -> Sizes:
    if None not in value.shape:
        return value.static_shape
    known, pending = _memory.get({}), [value]
    while value not in known:
        try:
            known[pending[-1]] = _Derivation(known).sizes(pending[-1])
            pending.pop()
        except _NeededFirst as needed:
            pending.append(needed.args[0])
    return tuple(size if n is None else n for n, size in zip(value.shape, known[value]))


def product(factors: Iterable[Size]) -> Size:
    parts = [OpenSize(size, ()) if isinstance(size, int) else size for size in factors]
    unknowns = [axis for part in parts for axis in part.unknowns]
    return _size(math.prod(part.factor for part in parts), unknowns)


def broadcast_sizes(*shapes: Sizes) -> tuple[Size | None, ...]:
    """None where two unknowns meet, since either may be 1."""
    rank = max(map(len, shapes))
    result: list[Size | None] = []
    for met in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        stretched = {size for size in met if size != 1}
        candidates = {size for size in stretched if isinstance(size, int)} or stretched or {1}
        result.append(candidates.pop() if len(candidates) == 1 else None)
    return tuple(result)


def reduced_sizes(whole: Sizes, axes: Sequence[int], keep_dims: bool) -> Sizes:
    return tuple(1 if i in axes else n for i, n in enumerate(whole) if keep_dims or i not in axes)


def _size(factor: int, unknowns: list[Axis]) -> Size:
    if not (factor and unknowns):
        return factor
    return OpenSize(factor, tuple(sorted(unknowns, key=lambda axis: (id(axis[0]), axis[1]))))


def _quotient(whole: Size, part: Size) -> Size | None:
    whole, part = (OpenSize(n, ()) if isinstance(n, int) else n for n in (whole, part))
    rest = list(whole.unknowns)
    for axis in part.unknowns:
        if axis not in rest:
            return None
        rest.remove(axis)
    divides = part.factor and whole.factor % part.factor == 0
    return _size(whole.factor // part.factor, rest) if divides else None


class _NeededFirst(Exception):
    """Carries a value whose sizes are not worked out yet. Recursing would overflow the stack."""


class _Derivation:
    def __init__(self, known: dict[Value, Sizes]) -> None:
        self.known = known

    def sizes(self, value: Value) -> Sizes:
        try:
            derived = self.derive(value.op)
        except NotKnown:
            derived = ()
        padded = [*derived, *[None] * value.rank]
        return tuple(
            n if n is not None else OpenSize(1, ((value, axis),)) if size is None else size
            for axis, (n, size) in enumerate(zip(value.shape, padded))
        )

    def of(self, value: Value) -> Sizes:
        if None not in value.shape:
            return value.static_shape
        if value not in self.known:
            raise _NeededFirst(value)
        return self.known[value]

    def derive(self, op: Op | None) -> _Partial:
        """The leading sizes of `op`'s results, as far as its operands tell them."""
        match op:
            case common.Elementwise():
                return broadcast_sizes(*map(self.of, op.inputs))
            case tfl.Softmax() | tfl.LogSoftmax() | tfl.L2Normalization() | tfl.ZerosLike():
                return self.of(op.input)
            case tfl.Quantize() | tfl.Dequantize() | tfl.Cumsum() | tfl.ReverseV2():
                return self.of(op.input)
            case tfl.FullyConnected(keep_num_dims=True):
                return self.of(op.input)[:-1]
            case tfl.FullyConnected():
                return [_quotient(product(self.of(op.input)), op.filter.dim(1))]
            case tfl.Convolution() | tfl.Pool2D():
                is_same = op.padding is tfl.Padding.SAME and op.stride_h == op.stride_w == 1
                return self.of(op.input)[: 3 if is_same else 1]
            case tfl.Conv3D() | common.Resize() | tfl.SpaceToDepth() | tfl.DepthToSpace():
                return self.of(op.input)[:1]
            case tfl.BatchMatMul(x, y, adj_x, adj_y):
                left, right = self.of(x), self.of(y)
                batch = broadcast_sizes(left[:-2], right[:-2])
                return [*batch, left[-1 if adj_x else -2], right[-2 if adj_y else -1]]
            case common.Reduction(input, keep_dims=keep_dims):
                return reduced_sizes(self.of(input), op.reduced_axes, keep_dims)
            case common.ArgReduction(input, axis):
                return reduced_sizes(self.of(input), [axis.item % input.rank], False)
            case tfl.TopKV2(input):
                return self.of(input)[:-1]
            case tfl.Range(start, limit, delta) if (start.item, delta.item) == (0, 1):
                return self.described(limit)
            case tfl.Fill(shape) | tfl.BroadcastTo(_, shape) | tfl.Transposed(shape):
                return self.described(shape)
        return self.derive_movement(op)

    def derive_movement(self, op: Op | None) -> _Partial:
        match op:
            case tfl.Reshape(input, shape):
                wanted = self.described(shape)
                if wanted.count(None) == 1:
                    rest = product(size for size in wanted if size is not None)
                    wanted[wanted.index(None)] = _quotient(product(self.of(input)), rest)
                return wanted
            case tfl.ExpandDims(input, axis):
                return self.with_axis(input, axis.item, 1)
            case tfl.Squeeze(input, axes) if axes:
                gone = {axis % input.rank for axis in axes}
                return [size for axis, size in enumerate(self.of(input)) if axis not in gone]
            case tfl.Transpose(input, perm):
                return [self.of(input)[axis] for axis in perm.ints]
            case common.Padded(input, paddings):
                padded = zip(self.of(input), paddings.array)
                return [None if amounts.any() else size for size, amounts in padded]
            case tfl.Concatenation(values, axis):
                return self.all_but(values[0], axis)
            case tfl.Pack(values, axis):
                return self.with_axis(values[0], axis, len(values))
            case tfl.Tile(input, multiples):
                tiled = zip(self.of(input), self.described(multiples))
                return [count and product([size, count]) for size, count in tiled]
            case tfl.Split() | tfl.SplitV():
                return self.all_but(op.input, op.axis.item)
            case tfl.Gather(params, indices, axis, batch_dims):
                return [*self.of(params)[: axis % params.rank], *self.of(indices)[batch_dims:]]
            case tfl.OneHot(indices, axis=axis) if axis in (-1, indices.rank):
                return self.of(indices)
            case tfl.StridedSlice(input):
                whole, kept = iter(self.of(input)), list[Size | None]()
                for item in op.known_subscripts():
                    size = 1 if item is None else next(whole)
                    if item is None or isinstance(item, slice):
                        kept.append(size if item is None or takes_all(item) else None)
                return kept
        return ()

    def with_axis(self, value: Value, axis: int, size: int) -> _Partial:
        place = axis % (value.rank + 1)
        return [*self.of(value)[:place], size, *self.of(value)[place:]]

    def all_but(self, value: Value, axis: int) -> _Partial:
        return [None if i == axis % value.rank else n for i, n in enumerate(self.of(value))]

    def described(self, shape: Value) -> list[Size | None]:
        found: list[Size | None] = []
        for entry in entries(shape):
            if isinstance(entry, Open):
                found.append(entry.source and self.of(entry.source[0])[entry.source[1]])
            else:
                found.append(entry if entry >= 0 else None)
        return found


def takes_all(item: slice) -> bool:
    """Whether this is `:`, whatever the size of the axis."""
    return item.start in (None, 0) and item.stop is None and item.step == 1
