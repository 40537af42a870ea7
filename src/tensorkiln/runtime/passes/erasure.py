"""The last lowering: types are erased, and each op becomes a kernel of the executor's.

`tf-to-tfrt` orders effects by a chain of values. `tf-to-mlrt` takes the order of each stream.
"""

from __future__ import annotations

from itertools import count
from typing import Any, ClassVar, NamedTuple

from tensorkiln.dialects import mlrt, tfrt
from tensorkiln.dialects.func import INITIALIZER_TYPE, Call, CallLike, Func, Return
from tensorkiln.ir import Block, Module, Op, Region, Symbol, Tensor, Type, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.runtime.passes.costs import Costs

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
    """Returns whether it is to run by its NumPy semantics."""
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
        create = tfrt.CreateOp.of(chain, [tfrt.CHAIN], node_def=op.node_def, op_key=op.op_key)
        chain = create.results
    function.body.block.append(tfrt.Return(chain))
    module.body.block.insert([function], module.body.block.first)


@register_pass("tf-to-mlrt")
def lower_to_mlrt(module: Module) -> None:
    """Lower to tf_mlrt ops with keys and costs. A batch's futures are awaited at first use."""
    _ToMlrt(module).run()


class _Plan(NamedTuple):
    """What is to stand for an op."""

    kind: type[Op]
    attributes: dict[str, Any]
    operands: list[Value]
    types: list[Type]


class _Erasure:
    """Rebuilds each function op by op. A subclass names the ops and types of its dialect."""

    column: ClassVar[int]  # Of _COUNTERPARTS.
    tensor: ClassVar[Type]
    constant: ClassVar[type[Op]]
    call: ClassVar[type[Op]]
    execute: ClassVar[type[Op]]
    leading: ClassVar[tuple[Type, ...]] = ()  # What each function takes and gives first.

    def __init__(self, module: Module) -> None:
        tfrt.check_not_lowered(module)
        self.module, self.graph, self.block = module, CallGraph(module), Block()
        self.with_effects = {op for op in module.body.walk() if self.graph.effect(op)}

    def run(self) -> None:
        assign_op_keys(self.module)
        self.module.attributes[tfrt.IS_STATEFUL] = self.graph.is_stateful
        self.module.attributes[tfrt.VERSION_KEY] = tfrt.VERSION
        for function in tfrt.interpreted(self.module):
            self._lower(function, Costs(function, self.graph))

    def _lower(self, function: Func, cost_of: Costs) -> None:
        self.block = Block([*self.leading, *map(self._erased, function.arguments)])
        self.chain = self.block.arguments[: len(self.leading)]
        lowered = dict(zip(function.arguments, self.block.arguments[len(self.leading) :]))
        for op in function.body.block:
            lowered |= {x: self.ready(lowered[x]) for x in op.inputs if isinstance(x.type, Tensor)}
            operands, types = [lowered[x] for x in op.inputs], [*map(self._erased, op.results)]
            plan = _Plan(*self._counterpart(op, cost_of), operands, types)
            lowered.update(zip(op.results, self.emit(op, plan)))
        attributes = {k: v for k, v in function.attributes.items() if k != "function_type"}
        if function.is_public:
            attributes[tfrt.SOURCE_TYPE] = function.type
        for name in ("arg_attrs", "res_attrs"):
            if attributes.get(name):
                attributes[name] = (*({} for _ in self.leading), *attributes[name])
        function.replace_with(Func.build((), attributes, (), [Region(self.block)]))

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

    def ready(self, tensor: Value) -> Value:
        """Returns `tensor`, awaited if it is a future."""
        if tensor.type == mlrt.FUTURE:
            return self.block.append(mlrt.Await.of([tensor], [self.tensor])).result
        return tensor

    def emit(self, op: Op, plan: _Plan) -> list[Value]:
        """Returns what stands for the results of `op`."""
        made = plan.kind.build(plan.operands, plan.attributes, plan.types, loc=op.loc)
        return self.block.append(made).results


class _ToTfrt(_Erasure):
    column, tensor, leading = 0, tfrt.TENSOR, (tfrt.CHAIN,)
    constant, call, execute = tfrt.ConstDenseTensor, tfrt.Call, tfrt.ExecuteOp

    def emit(self, op: Op, plan: _Plan) -> list[Value]:
        if plan.kind is tfrt.ExecuteOp:
            plan.attributes["device"] = tfrt.DEVICE
            plan = plan._replace(kind=tfrt.ExecuteOpSeq) if op in self.with_effects else plan
        if plan.kind is tfrt.Return:
            return super().emit(op, plan._replace(operands=[*self.chain, *plan.operands]))
        if plan.kind not in (tfrt.ExecuteOpSeq, tfrt.Call, tfrt.While, tfrt.If, tfrt.Case):
            return super().emit(op, plan)
        has_selector = plan.kind in (tfrt.If, tfrt.Case)
        plan.operands.insert(1 if has_selector else 0, *self.chain)
        chain, *results = super().emit(op, plan._replace(types=[tfrt.CHAIN, *plan.types]))
        self.chain = [chain]
        return results


class _ToMlrt(_Erasure):
    column, tensor = 1, mlrt.TENSOR
    constant, call, execute = mlrt.ConstOp, Call, mlrt.ExecuteOp

    def emit(self, op: Op, plan: _Plan) -> list[Value]:
        if plan.kind is not mlrt.BatchFunction:
            return super().emit(op, plan)
        futures = super().emit(op, plan._replace(types=[mlrt.FUTURE] * len(plan.types)))
        return [*map(self.ready, futures)] if op in self.with_effects else futures
