"""The two ops that every layer needs: the module and the constant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorkiln.ir.block import Block, Region
from tensorkiln.ir.op import Machine, Op
from tensorkiln.ir.types import STRING, Array, Element, Tensor, Type, element_of
from tensorkiln.ir.value import Value
from tensorkiln.ir.weights import PackedArray

_ARRAYS: Any = np.ndarray, PackedArray
MAX_CLAIMED = 1 << 28  # Elements that are made on a file's word alone, with no data behind them.


class Module(Op, name="builtin.module"):
    """A whole program: functions and globals, each named by its `sym_name`."""

    body: Region
    pure = False
    is_isolated = True

    @classmethod
    def of(cls, *ops: Op) -> Module:
        module = cls(Region(Block()))
        module.body.block.insert(ops, before=None)
        return module

    def infer(self) -> Sequence[Type]:
        return ()

    def symbols(self) -> dict[str, Op]:
        named = (op for op in self.body.block if "sym_name" in op.attributes)
        return {op.attributes["sym_name"]: op for op in named}

    def dialects(self) -> set[str]:
        return {name.partition(".")[0] for name in {op.name for op in self.walk()}}

    def arrays(self) -> Iterator[tuple[Op, Array]]:
        """Yields each constant and each variable's initial value, with the op that holds it."""
        for op in self.walk():
            held: Iterable[Any] = op.attributes.values()
            yield from ((op, x) for x in held if isinstance(x, _ARRAYS))


class Const(Op, name="arith.constant"):
    """Every dialect's constant derives from this, so `Const(array)` matches them all.

    The array is never written to. It may be a view of a mapped file, a splat with stride 0, or
    a `PackedArray`.
    """

    value: Array
    foldable = False

    def infer(self) -> Type:
        if not self.results:
            return Tensor.of(self.value)
        stated, array = self.result.type, self.constant
        if array is None or not isinstance(stated, Tensor):
            return stated
        if array.dtype != stated.element.dtype:
            raise ValueError(f"its value holds {array.dtype.name}, but it is stated as {stated}")
        return stated.with_shape(array.shape)  # A dtype cannot tell i4 or quantized types from i8.

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [self.value]

    @property
    def constant(self) -> Array | None:
        value = self.attributes.get("value")
        return value if isinstance(value, _ARRAYS) else None


def const(value: Any, element: Element | None = None) -> Value:
    """Returns a constant. Without `element`, Python's floats become f32 and its ints i32."""
    array = np.asarray(value, element and element.dtype)
    if array.dtype.kind == "S":
        array, element = array.astype(object), STRING
    elif element is None and not isinstance(value, np.ndarray | np.generic):
        narrow = {"i": np.int32, "f": np.float32 if array.size else np.int32}
        array = np.asarray(value, narrow.get(array.dtype.kind))
    type = Tensor(array.shape, element or element_of(array.dtype))
    return Const.build((), {"value": array}, [type]).result


def unsplat(array: Array) -> Array:
    """Returns the smallest view that broadcasts to `array`: axes of stride 0 get size 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
