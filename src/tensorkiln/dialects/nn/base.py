"""What all nn ops share: a formula, which is also their meaning."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import Block, Op, Tensor, Value, const
from tensorkiln.ir.entries import MAX_ENTRIES


class NnOp(Op):
    """A back end takes it whole, or has `lower` replace it by its `lowered` form."""

    def decompose(self, *operands: Any, **_: Any) -> Expr:
        """Returns the result in simpler ops, from a tensor for each operand field."""
        raise NotImplementedError

    def primitive(self, *operands: Any, **_: Any) -> Expr | None:
        """Returns the result as one tf op, where that dialect has the op too."""
        return None

    def decomposed(self) -> Value:
        return self.decompose(*self._tensors()).value

    def lowered(self) -> Value:
        primitive = self.primitive(*self._tensors())
        return self.decomposed() if primitive is None else primitive.value

    def _tensors(self) -> list[Expr | None]:
        return [None if x is None else Expr(x) for x in self.operands]

    def compute(self, *operands: Any, **_: Any) -> Any:
        """Evaluates the lowered form for these arrays' own shapes."""
        block, arrays = Block(), {}
        values: list[Value | None] = []
        for array in operands:
            if array is None or (array.dtype.kind == "i" and array.size <= MAX_ENTRIES):
                values.append(None if array is None else const(array))  # It may hold sizes.
            else:
                values.append(argument := block.add_argument(Tensor.of(np.asarray(array))))
                arrays[argument] = array
        result = self.build(values, self.attributes).lowered()
        ops = block.insert([result.op] if result.op else [], before=None)
        last_user = {x: op for op in ops for x in op.inputs}
        for op in ops:
            arrays.update(zip(op.results, op.execute(None, [x and arrays[x] for x in op.operands])))
            for x in op.inputs:
                if last_user[x] is op and x is not result:
                    arrays.pop(x, None)
        return arrays[result]
