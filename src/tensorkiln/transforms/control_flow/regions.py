"""Gives While, If and Case regions of their own, in place of the functions that they name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Call, Func
from tensorkiln.ir import Block, Module, Op, Region, Value
from tensorkiln.rewrite import register_pass


@register_pass("tf-functional-control-flow-to-regions")
def control_flow_to_regions(module: Module) -> None:
    """Replace tf.While, tf.If and tf.Case by ops whose regions call their functions."""
    symbols = module.symbols()
    for op in list(module.walk()):
        if isinstance(op, tf.Functional):
            op.replace_with(_with_regions(op, symbols))


def _with_regions(op: tf.Functional, symbols: Mapping[str, Op]) -> Op:
    def calling(
        name: str, captured: Sequence[Value] | None = None, *, tests: bool = False
    ) -> Region:
        callee = symbols.get(name)
        if not isinstance(callee, Func):
            raise op.error(f"the module has no function '{name}'")
        block = Block(callee.type.inputs if captured is None else ())
        results = block.append(Call.to(callee, captured or block.arguments)).results
        block.append(tf.Yield([*map(tf.as_condition, results)] if tests else results))
        return Region(block)

    kind: type[Op]
    if isinstance(op, tf.While):
        kind, operands = tf.WhileRegion, op.initial
        regions = [calling(op.cond, tests=True), calling(op.body)]
    elif isinstance(op, tf.If):
        kind, operands = tf.IfRegion, [tf.as_condition(op.condition)]
        regions = [calling(name, op.arguments) for name in (op.then_branch, op.else_branch)]
    else:
        assert isinstance(op, tf.Case)
        kind, operands = tf.CaseRegion, [op.index]
        regions = [calling(name, op.arguments) for name in op.branches]
    return kind.build(operands, {}, [result.type for result in op.results], regions)
