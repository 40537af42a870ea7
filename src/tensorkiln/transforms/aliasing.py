"""Keeps LiteRT's memory planner from overwriting a tensor that is still needed.

The planner lets a reshape share its operand's memory, and lets arithmetic overwrite an operand
that has one use. It counts the uses of that operand and of the tensor that owns the memory, but
not of those in between. So here `c` overwrites `a`, which `d` then reads:

    a = owner + 1;  b = reshape(a);  c = b · 2;  d = f(c, a)

Computing `a` a second time for `b` gives `owner` two uses, which the planner does see.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.ir import Block, Op, ShapeReader, Value
from tensorkiln.rewrite import register_pass

_VIEWS = tfl.Reshape, tfl.Squeeze, tfl.ExpandDims, tfl.Bitcast


@register_pass("tfl-separate-aliases")
def separate_aliases(module: Op) -> None:
    """Repeat an op where LiteRT would overwrite its result too early. Run it after any CSE."""
    for op in list(module.walk()):
        for region in op.regions:
            for block in region.blocks:
                while views := _endangering_views(block):
                    for view, shared in views.items():
                        again = shared.clone()
                        again.result.name = ""
                        view.set_operands([again.result, *view.operands[1:]])


def _endangering_views(block: Block) -> dict[Op, Op]:
    """Simulates the planner, to map each overwritten view to the op that it is a view of."""
    owners: dict[Value, Value] = {}
    places = {op: place for place, op in enumerate(block)}
    views: dict[Op, Op] = {}
    for op in block:
        if isinstance(op, _VIEWS):
            if _is_in_arena(source := op.inputs[0], block):
                owners[op.result] = owners.get(source, source)
            continue
        # With dynamic dimensions either operand may be the one, so both are checked.
        for source in _overwritable(op):
            if (owner := owners.get(source, source)).used_once:
                owners.setdefault(op.result, owner)
                while isinstance(view := source.op, _VIEWS) and view.inputs[0] in owners:
                    source = view.inputs[0]
                    if source.op and _is_read_after(source, op, view, places):
                        views[view] = source.op
                        break
    return views


def _is_read_after(value: Value, op: Op, view: Op, places: dict[Op, int]) -> bool:
    """Returns whether it may be read later, by another view or a nested block too, but `view`."""
    return any(
        isinstance(user, _VIEWS) or places.get(user, len(places)) > places[op]
        for user in value.users
        if user is not view and not isinstance(user, ShapeReader)
    )


def _overwritable(op: Op) -> list[Value]:
    """Returns the operands whose memory the kernel may use for its result."""
    if not isinstance(op, tfl.Arithmetic | tfl.Softmax | tfl.DynamicUpdateSlice):
        return []
    size = op.result.tensor.size
    return [
        operand
        for operand in op.inputs[: 2 if isinstance(op, tfl.Arithmetic) else 1]
        if size is None or operand.tensor.size in (None, size)
        if operand.used_once and _is_in_arena(operand, op.block)
    ]


def _is_in_arena(value: Value, block: Block | None) -> bool:
    return value.op is not None and value.constant is None and value.block is block
