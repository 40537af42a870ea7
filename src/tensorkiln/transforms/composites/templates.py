"""Expands the generic tfr.funcs of MLIR text: calls them, inlines them, and folds their logic."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import scf, tfr
from tensorkiln.dialects.builder import tensor
from tensorkiln.dialects.composites import meaningful_attributes
from tensorkiln.ir import BOOL, Module, Op, Region, Scalar, Tensor, Type, UnknownOp, Value
from tensorkiln.rewrite import Rule, require, rule, rules_in
from tensorkiln.transforms.composites import quant_helpers
from tensorkiln.transforms.composites.known import attribute, attribute_of, items_of, tensor_of
from tensorkiln.transforms.inline import copy_region

MAX_DEPTH = 12  # Of definitions that use definitions.
MAX_INLINED_OPS = 100_000

_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "lt", "le", "gt", "ge")  # arith.cmpi's order.
_ARITHMETIC = {
    **dict.fromkeys(("arith.addi", "arith.addf"), operator.add),
    **dict.fromkeys(("arith.subi", "arith.subf"), operator.sub),
    **dict.fromkeys(("arith.muli", "arith.mulf"), operator.mul),
    **dict.fromkeys(("arith.index_cast", "arith.extsi", "arith.sitofp"), operator.pos),
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}


class _Inliner:
    """The rules that copy regions, which share a limit on how deep and how much they copy."""

    def __init__(self, module: Module) -> None:
        found = (op for op in module.body.block if isinstance(op, tfr.Func) and op.body.blocks)
        self.definitions = {function.sym_name: function for function in found}
        self.depths: dict[Op, int] = {}
        self.copied = 0

    def call_definition(self, op: UnknownOp) -> list[Value] | None:
        """tf.MyOp(x) {a}  ->  cast(tfr.call @tf__my_op(cast(x), a))"""
        function = self.definitions.get(tfr.function_name(op.name))
        if function is None:
            return None
        passed_on = {k: v for k, v in op.attributes.items() if k == "device" or k.startswith("_")}
        call = tfr.Call.to(function, _arguments(op, function), passed_on)
        results = list(call.results)
        for place, result in enumerate(call.results):
            if tfr.is_list(result.type):
                count = len(op.results) - len(results) + 1
                results[place : place + 1] = (_element(result, n) for n in range(count))
                break
        if len(results) != len(op.results):
            raise op.error(f"@{function.sym_name} gives {len(results)} results")
        self.depths[call] = self.depths.get(op, 0)
        return [tfr.cast(new, old.type) for new, old in zip(results, op.results)]

    def inline_call(self, op: tfr.Call) -> list[Value] | None:
        """tfr.call @f(x)  ->  f's body"""
        function = self.definitions.get(op.callee)
        if function is None:
            return None
        if self.depths.get(op, 0) >= MAX_DEPTH:
            raise op.error(f"definitions recurse, or nest deeper than {MAX_DEPTH}, at @{op.callee}")
        return self._copy(function.body, op.arguments, op, deeper=1)

    def take_branch(self, op: scf.If) -> list[Value]:
        """if true {a} else {b}  ->  a"""
        branch = op.then if attribute_of(op.condition) else op.otherwise
        return self._copy(branch, [], op) if branch.blocks else []

    def unroll_loop(self, op: scf.For) -> list[Value]:
        """for i in constants {body}  ->  a body for each i"""
        start, stop, step = map(attribute_of, (op.start, op.stop, op.step))
        require(step > 0, "a loop's step must be positive")
        carried = op.initial
        for index in range(start, stop, step):
            carried = self._copy(op.body, [attribute(index, op.start.type), *carried], op)
        return carried

    def _copy(
        self, region: Region, arguments: Sequence[Value], site: Op, deeper: int = 0
    ) -> list[Value]:
        """Runs `copy_region` within the limits, and returns what the copy yields."""
        copies, yielded = copy_region(region, arguments, site)
        inner = [op for copy in copies for op in copy.walk()]
        self.copied += len(inner) + 1
        if self.copied > MAX_INLINED_OPS:
            raise site.error(f"its definition expands to more than {MAX_INLINED_OPS:,} ops")
        for op in inner:
            self.depths[op] = self.depths.get(site, 0) + deeper
            if isinstance(op, tfr.Call) and isinstance(site, tfr.Call):
                op.attributes = site.attributes | op.attributes
        return yielded


def _arguments(op: Op, function: tfr.Func) -> list[Value]:
    """Binds an operand to each tensor, the spare ones to a list, and attributes to the rest."""
    tensors = [tfr.cast(x) for x in op.inputs]
    spare = len(tensors) - sum(tfr.is_tensor(type) for type, _ in function.parameters)
    if spare < 0 or (spare and not any(tfr.is_list(type) for type, _ in function.parameters)):
        raise op.error(f"@{function.sym_name} takes {len(tensors) - spare} tensors")
    declared = {about.get(tfr.NAME) for _, about in function.parameters}
    if undeclared := [name for name in meaningful_attributes(op) if name not in declared]:
        raise op.error(f"@{function.sym_name} does not declare {', '.join(undeclared)}")
    arguments = []
    for type, about in function.parameters:
        if tfr.is_tensor(type):
            arguments.append(tensors.pop(0))
        elif tfr.is_list(type):
            arguments.append(tfr.BuildList.build(tensors[:spare], {}, [type]).result)
            tensors, spare = tensors[spare:], 0
        else:
            arguments.append(attribute(_attribute_for(op, about), type))
    return arguments


def _attribute_for(op: Op, about: dict[str, Any]) -> Any:
    name = about.get(tfr.NAME, "")
    if name not in op.attributes and tfr.DEFAULT not in about:
        raise op.error(f"it lacks the attribute '{name}'")
    return op.attributes.get(name, about.get(tfr.DEFAULT))


def _element(tensors: Value, index: int) -> Value:
    return tfr.GetElement.build([tensors, attribute(index)], {}, [tfr.TENSOR]).result


@rule
def pick_element(op: tfr.GetElement) -> Value:
    """[a, b][1]  ->  b"""
    items, index = items_of(op.tensors), attribute_of(op.index)
    if index not in range(len(items)):
        raise op.error(f"index {index} is outside a list of {len(items)}")
    picked: Value = items[index]
    return picked


@rule
def count_elements(op: tfr.GetLength) -> Value:
    """length([a, b])  ->  2"""
    return attribute(len(items_of(op.tensors)), op.result.type)


@rule
def read_element_type(op: tfr.GetElementType) -> Value:
    """element_type(x: tensor<f32>)  ->  f32"""
    return attribute(tensor_of(op.tensor).element, op.result.type)


@rule
def compare_attributes(op: tfr.Equal) -> Value:
    """equal("RELU", "RELU")  ->  true"""
    return attribute(attribute_of(op.x) == attribute_of(op.y), BOOL)


@rule
def compute_scalar(op: UnknownOp) -> Value | None:
    """1 + 2  ->  3"""
    if op.name == "arith.cmpi":
        function = getattr(operator, _PREDICATES[op.attributes["predicate"]])
    elif (function := _ARITHMETIC.get(op.name)) is None:
        return None
    return attribute(function(*map(attribute_of, op.inputs)), op.result.type)


@rule
def make_constant_tensor(op: tfr.ConstantTensor) -> Value:
    """constant_tensor([1, 2])  ->  tf.Const"""
    stated: Type = op.result.type
    held = stated.element if isinstance(stated, Tensor) else op.attribute.type
    value = tensor(attribute_of(op.attribute), held if isinstance(held, Scalar) else None).value
    return value if isinstance(stated, Tensor) else tfr.cast(value)


FOLDS = [
    *(pick_element, count_elements, read_element_type, compare_attributes),
    *(compute_scalar, make_constant_tensor, *rules_in(quant_helpers)),
]


def rules_for(module: Module) -> list[Rule]:
    inliner = _Inliner(module)
    calls = rule(inliner.call_definition), rule(inliner.inline_call)
    return [*calls, rule(inliner.take_branch), rule(inliner.unroll_loop), *FOLDS]
