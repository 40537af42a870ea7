"""The last lowering: types are erased, and each op becomes a kernel of the executor's.

`tf-to-tfrt` orders effects by a chain of values. `tf-to-mlrt` takes the order of each stream.
"""

from __future__ import annotations

from itertools import count
from typing import Any, ClassVar

from tensorkiln.dialects import mlrt, tfrt
from tensorkiln.dialects.func import INITIALIZER_TYPE, Call, CallLike, Func, Return
from tensorkiln.ir import Block, Module, Op, Region, Symbol, Tensor, Type, Value
from tensorkiln.passes.tfrt.calls import CallGraph, Effect, own_effect
from tensorkiln.passes.tfrt.costs import Costs
from tensorkiln.rewrite import register_pass

# For each op that is no fallback, what tfrt and mlrt have in its place.
_COUNTERPARTS: dict[str, tuple[type[Op], type[Op]]] = {
    "tf.While": (tfrt.While, mlrt.While),
    "tf.If": (tfrt.If, mlrt.If),
    "tf.Case": (tfrt.Case, mlrt.Case),
    "tf.BatchFunction": (tfrt.BatchFunction, mlrt.BatchFunction),
    tfrt.TfBatchFunction.name: (tfrt.BatchFunction, mlrt.BatchFunction),
    tfrt.TfSetResource.name: (tfrt.SetResource, mlrt.SetResource),
    tfrt.TfGetResource.name: (tfrt.GetResource, mlrt.GetResource),
    mlrt.TfPromise.name: (mlrt.Promise, mlrt.Promise),
    mlrt.TfAwait.name: (mlrt.Await, mlrt.Await),
    Return.name: (tfrt.Return, Return),
}


def falls_back(op: Op) -> bool:
    """Whether it is to run by its NumPy semantics."""
    is_own = op.name in _COUNTERPARTS or isinstance(op, tfrt.RuntimeOp | CallLike)
    return not (is_own or op.is_terminator or op.constant is not None)


@register_pass("tf-mlrt-assign-op-key")
def assign_op_keys(module: Module) -> None:
    """Number the ops that fall back, from 0, in __op_key."""
    ops = [op for function in tfrt.interpreted(module) for op in function.body.block]
    keys = count(max((op.attributes.get(tfrt.OP_KEY, -1) for op in ops), default=-1) + 1)
    for op in filter(falls_back, ops):
        if tfrt.OP_KEY not in op.attributes:
            op.attributes[tfrt.OP_KEY] = next(keys)


@register_pass("tf-to-tfrt")
def lower_to_tfrt(module: Module) -> None:
    """Lower to tfrt_fallback_async ops with keys and costs, whose effects a chain orders."""
    _ToTfrt(module).run()
    executed = [op for op in module.walk() if isinstance(op, tfrt.ExecuteOp)]
    function = Func.empty(tfrt.FALLBACK_INIT, [tfrt.CHAIN])
    function.attributes[INITIALIZER_TYPE] = "fallback_init"
    chain = function.arguments
    for op in executed:
        chain = tfrt.CreateOp.of(
            chain, [tfrt.CHAIN], node_def=op.node_def, op_key=op.op_key
        ).results
    function.body.block.append(tfrt.Return(chain))
    module.body.block.insert([function], module.body.block.first)


@register_pass("tf-to-mlrt")
def lower_to_mlrt(module: Module) -> None:
    """Lower to tf_mlrt ops with keys and costs. A batch's futures are awaited at first use."""
    _ToMlrt(module).run()


class _Erasure:
    column: ClassVar[int]  # Of _COUNTERPARTS.
    tensor: ClassVar[Type]
    constant: ClassVar[type[Op]]
    call: ClassVar[type[Op]]
    execute: ClassVar[type[Op]]
    leading: ClassVar[tuple[Type, ...]] = ()  # What each function takes and gives first.

    def __init__(self, module: Module) -> None:
        self.module, self.block = module, Block()

    def run(self) -> None:
        tfrt.check_not_lowered(self.module)
        assign_op_keys(self.module)
        graph = CallGraph(self.module)
        self.module.attributes[tfrt.IS_STATEFUL] = graph.is_stateful
        for function in tfrt.interpreted(self.module):
            self._lower(function, Costs(function, graph))

    def _lower(self, function: Func, cost_of: Costs) -> None:
        self.block = Block([*self.leading, *map(self._erased, function.arguments)])
        self.chain = self.block.arguments[: len(self.leading)]
        lowered = dict(zip(function.arguments, self.block.arguments[len(self.leading) :]))
        for op in function.body.block:
            kind, attributes = self._counterpart(op, cost_of)
            operands = [self.ready(lowered, x) for x in op.inputs]
            types = [*map(self._erased, op.results)]
            lowered.update(zip(op.results, self.emit(op, kind, operands, attributes, types)))
        attributes = {k: v for k, v in function.attributes.items() if k != "function_type"}
        if function.is_public:
            attributes[tfrt.SOURCE_TYPE] = function.type
        for name in ("arg_attrs", "res_attrs"):
            if attributes.get(name):
                attributes[name] = (*({} for _ in self.leading), *attributes[name])
        function.replace(Func.build((), attributes, (), [Region(self.block)]))

    def _erased(self, value: Value) -> Type:
        return self.tensor if isinstance(value.type, Tensor) else value.type

    def _counterpart(self, op: Op, cost_of: Costs) -> tuple[type[Op], dict[str, Any]]:
        if op.regions:
            raise op.error("it has regions; run --tf-region-control-flow-to-functional first")
        if op.name in _COUNTERPARTS:
            return _COUNTERPARTS[op.name][self.column], op.attributes
        if isinstance(op, CallLike):
            return self.call, {"callee": Symbol(op.target)}
        if op.constant is not None:
            return self.constant, {"value": op.constant}
        if not falls_back(op):
            return type(op), op.attributes
        key = op.attributes[tfrt.OP_KEY]
        node = tfrt.node_def_of(op, key)
        return self.execute, {"node_def": node, "op_key": key, "cost": cost_of(op)}

    def ready(self, lowered: dict[Value, Value], operand: Value) -> Value:
        return lowered[operand]

    def emit(
        self,
        op: Op,
        kind: type[Op],
        operands: list[Value],
        attributes: dict[str, Any],
        types: list[Type],
    ) -> list[Value]:
        """Appends what stands for `op`. Returns what stands for its results."""
        return self.block.append(kind.build(operands, attributes, types, loc=op.loc)).results


class _ToTfrt(_Erasure):
    column, tensor, leading = 0, tfrt.TENSOR, (tfrt.CHAIN,)
    constant, call, execute = tfrt.ConstDenseTensor, tfrt.Call, tfrt.ExecuteOp

    def emit(
        self,
        op: Op,
        kind: type[Op],
        operands: list[Value],
        attributes: dict[str, Any],
        types: list[Type],
    ) -> list[Value]:
        if kind is tfrt.ExecuteOp:
            attributes["device"] = tfrt.DEVICE
            kind = kind if own_effect(op) is Effect.NONE else tfrt.ExecuteOpSeq
        if kind is tfrt.Return:
            return super().emit(op, kind, [*self.chain, *operands], attributes, types)
        if kind not in (tfrt.ExecuteOpSeq, tfrt.Call, tfrt.While, tfrt.If, tfrt.Case):
            return super().emit(op, kind, operands, attributes, types)
        operands.insert(kind in (tfrt.If, tfrt.Case), *self.chain)  # After a branch's selector.
        chain, *results = super().emit(op, kind, operands, attributes, [tfrt.CHAIN, *types])
        self.chain = [chain]
        return results


class _ToMlrt(_Erasure):
    column, tensor = 1, mlrt.TENSOR
    constant, call, execute = mlrt.ConstOp, Call, mlrt.ExecuteOp

    def ready(self, lowered: dict[Value, Value], operand: Value) -> Value:
        if lowered[operand].type == mlrt.FUTURE and operand.type != mlrt.FUTURE:
            awaiting = mlrt.Await.of([lowered[operand]], [self.tensor])
            lowered[operand] = self.block.append(awaiting).result
        return lowered[operand]

    def emit(
        self,
        op: Op,
        kind: type[Op],
        operands: list[Value],
        attributes: dict[str, Any],
        types: list[Type],
    ) -> list[Value]:
        types = [mlrt.FUTURE] * len(types) if kind is mlrt.BatchFunction else types
        return super().emit(op, kind, operands, attributes, types)
