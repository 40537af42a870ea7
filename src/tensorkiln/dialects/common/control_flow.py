"""Loops and branches. Their regions may use values from outside."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from tensorkiln.ir import Machine, Op, Region, Tensor, Type, Value, join_shapes


class Loop(Op):
    """`while cond(*carried): carried = body(*carried)`. Both regions take the carried values."""

    initial: list[Value]
    cond: Region
    body: Region

    def infer(self) -> list[Type]:
        return [argument.type for argument in self.body.arguments]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        while np.asarray(machine.run(self.cond, operands)[0]).item():
            operands = machine.run(self.body, operands)
        return operands


class Branch(Op):
    """Runs one of its regions, which take no arguments."""

    def chosen(self, selector: Any) -> Region:
        raise NotImplementedError

    def infer(self) -> list[Type]:
        types = []
        for values in zip(*(region.yielded for region in self.regions), strict=True):
            shape = reduce(join_shapes, (value.tensor.shape for value in values))
            types.append(Tensor(shape, values[0].element))
        return list(types)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        return machine.run(self.chosen(operands[0].item()), ())


class If(Branch):
    condition: Value
    then_region: Region
    else_region: Region

    def chosen(self, selector: Any) -> Region:
        return self.then_region if selector else self.else_region


class Case(Branch):
    """An index that is out of range picks the last branch."""

    index: Value
    branches: list[Region]

    def chosen(self, selector: Any) -> Region:
        return self.branches[selector if 0 <= selector < len(self.branches) else -1]
