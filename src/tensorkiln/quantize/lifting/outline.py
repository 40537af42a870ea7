"""Moves each quantizable unit into a function, whose name says what it holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.dialects.func import Call, CallLike, Func, Return, functions
from tensorkiln.ir import UNIT, Module, Op, Value
from tensorkiln.rewrite import erase_if_dead

COMPOSITE = "tf_quant.composite_function"  # On the function.
TRAIT, QUANTIZABLE = "_tfl_quant_trait", "fully_quantizable"  # On its call.

GATHER = "gather"  # The kind of unit that is no layer. Its first operand is its table.
BOUNDS: dict[str, tuple[float | None, float | None]] = {  # By activation.
    "": (None, None),
    "relu": (0, None),
    "relu6": (0, 6),
}

_NAME = re.compile(r"composite_(\w+?)(_with_bias)?(?:_(?:and|with)_(relu6?))?(_dynamic)?_fn(_\d+)?")


class Form(NamedTuple):
    kind: str  # Of the contraction: "conv2d", "dot_general".
    has_bias: bool = False
    activation: str = ""  # "relu" or "relu6".
    is_dynamic: bool = False

    def __str__(self) -> str:
        parts = [part for part in ("bias" if self.has_bias else "", self.activation) if part]
        extras = "_with_" + "_and_".join(parts) if parts else ""
        return self.kind + extras + ("_dynamic" if self.is_dynamic else "")


class QuantizableUnit(NamedTuple):
    """`ops` in order, the contraction first. Only the last has users elsewhere."""

    form: Form
    ops: Sequence[Op]
    arguments: Sequence[Value]  # Input, weights and bias. Other constants are copied in.


class Composite(NamedTuple):
    """An outlined unit."""

    function: Func
    form: Form

    @property
    def name(self) -> str:
        return self.function.sym_name

    @property
    def contraction(self) -> Op:
        return next(op for op in self.function.body.block if op.constant is None)


def composites_in(module: Module) -> dict[str, Composite]:
    found = {}
    for function in functions(module):
        if COMPOSITE in function.attributes and (match := _NAME.fullmatch(function.sym_name)):
            form = Form(match[1], bool(match[2]), match[3] or "", bool(match[4]))
            found[function.sym_name] = Composite(function, form)
    return found


def only_user(op: Op, *besides: type[Op]) -> Op | None:
    """Returns the op that alone reads the result, once and in the same block, if any."""
    users = [user for user in op.result.users if not isinstance(user, besides)]
    is_alone = len(users) == 1 and op.result.users[users[0]] == 1
    return users[0] if is_alone and users[0].block is op.block else None


def outline(
    module: Module,
    unit_at: Callable[[Op], QuantizableUnit | None],
    call: Callable[[Func, Sequence[Value]], CallLike] = Call.to,
) -> list[CallLike]:
    """Outlines the longest unit that starts at each op, and returns the new calls.

    Each call has its contraction's location. As in TensorFlow, names count from the last unit.
    """
    callers = [function for function in functions(module) if COMPOSITE not in function.attributes]
    taken, counts, calls = set(module.symbols()), Counter[Form](), []
    for op in [op for function in callers for op in reversed(list(function.body.walk()))]:
        if op.block is None or (unit := unit_at(op)) is None:
            continue
        name = ""
        while not name or name in taken:
            counts[unit.form] += 1
            name = f"composite_{unit.form}_fn_{counts[unit.form]}"
        new = call(module.body.block.append(_function(name, unit)), unit.arguments)
        new.loc, new.attributes[TRAIT] = op.loc, QUANTIZABLE
        released = [x.op for each in unit.ops for x in each.inputs if x.op]
        unit.ops[-1].replace_with(new)
        erase_if_dead(released)
        calls.append(new)
    return calls


def _function(name: str, unit: QuantizableUnit) -> Func:
    function = Func.empty(name, (x.type for x in unit.arguments), private=True)
    function.attributes[COMPOSITE] = UNIT
    block, mapping = function.body.block, dict(zip(unit.arguments, function.arguments))
    for op in unit.ops:
        for operand in op.inputs:
            if operand not in mapping:
                assert operand.op is not None and operand.constant is not None
                block.append(operand.op.clone(mapping))
        block.append(op.clone(mapping))
    block.append(Return([mapping[unit.ops[-1].result]]))
    return function
