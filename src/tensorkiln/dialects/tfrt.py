"""A graph as the executor takes it: tensors without types, and ops that are named in attributes.

These ops only declare themselves. runtime/kernels.py gives each its meaning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from tensorkiln.dialects.func import Func, Terminator, functions
from tensorkiln.dialects.stated import Stated
from tensorkiln.errors import ModelError
from tensorkiln.ir import (
    NONE,
    Array,
    Module,
    Op,
    OpaqueType,
    Symbol,
    Tensor,
    Type,
    Value,
    create_op,
)

TENSOR = OpaqueType("!tfrt_fallback.tf_tensor")
CHAIN = OpaqueType("!tfrt.chain")  # It holds nothing, and orders the ops that have effects.

DEVICE = "/device:CPU:0"
FALLBACK_INIT, RESOURCE_INIT = "_tfrt_fallback_init", "_tfrt_resource_init"
OP_KEY, COST = "__op_key", "_tfrt_cost"  # Of an op.
NATIVE = "tfrt.native"  # Of a function that is compiled whole, and so is never lowered.
SOURCE_TYPE = "tfrt.source_type"  # Of a lowered function: the type that it had.
IS_STATEFUL = "tfrt.is_stateful"  # Of a lowered module, and of no other.
VERSION_KEY, VERSION = "tfrt.version", 1  # Of a lowered module, since users may store its text.

NodeDef = dict[str, Any]


def node_def_of(op: Op, key: int) -> NodeDef:
    """Returns all that it takes to make `op` again, including its types, which hold its scales."""
    return {
        "name": f"{op.loc}_{key}",
        "op": op.name,
        "attr": {
            k: v for k, v in op.attributes.items() if k not in (OP_KEY, COST) and v is not None
        },
        "inputs": tuple(NONE if x is None else x.type for x in op.operands),
        "outputs": tuple(x.type for x in op.results),
    }


def op_of(node: NodeDef) -> Op:
    """Rebuilds the op, detached, with stand-ins for its operands."""
    operands, loc = map(Value, node["inputs"]), node["name"].rpartition("_")[0]
    return create_op(node["op"], operands, node["attr"], node["outputs"], loc=loc)


def is_lowered(module: Module) -> bool:
    return IS_STATEFUL in module.attributes


def check_version(module: Module) -> None:
    if (found := module.attributes.get(VERSION_KEY)) != VERSION:
        raise ModelError(
            f"its {VERSION_KEY} is {'missing' if found is None else found}, and this release runs "
            f"version {VERSION}; upgrade tensorkiln, or lower the source model again"
        )


def check_not_lowered(module: Module) -> None:
    if is_lowered(module):
        raise ModelError("the module is lowered already; this pass takes tf or tfl ops")


def interpreted(module: Module) -> list[Func]:
    return [function for function in functions(module) if NATIVE not in function.attributes]


class RuntimeOp(Stated):
    arguments: list[Value]
    pure = False

    @classmethod
    def of(cls, arguments: Iterable[Value], types: Iterable[Type] = (), **attributes: Any) -> Self:
        return cls.build(arguments, attributes, types)


# Both lowerings have each of these.


class Execute(RuntimeOp):
    """Runs an op by its NumPy semantics."""

    node_def: NodeDef
    op_key: int
    cost: int = 1


class Constant(RuntimeOp):
    value: Array


class Cond(RuntimeOp):
    """Calls one of two functions with the arguments after the first, which picks it."""

    then_branch: Symbol
    else_branch: Symbol


class Switch(RuntimeOp):
    branches: tuple[Symbol, ...]


class Repeat(RuntimeOp):
    cond: Symbol
    body: Symbol


class Batched(RuntimeOp):
    """Batches concurrent calls of `f`. The first `operandSegmentSizes[0]` arguments have rows."""

    f: Symbol


class Store(RuntimeOp):
    index: int


class Fetch(RuntimeOp):
    indices: tuple[int, ...]
    pure = True


# Before types are erased.


class TfSetResource(Store, name="tf._TfrtSetResource"): ...


class TfGetResource(Fetch, name="tf._TfrtGetResource"): ...


class TfBatchFunction(Batched, name="tfrt.tf_batch_function"):
    """A `tf.BatchFunction` that is no plain call, so that `inline` leaves it."""

    def infer(self) -> Sequence[Type]:
        rows = (self.arguments[0].tensor.shape or [None])[0]
        types = [result.tensor for result in self.results]
        return [Tensor(x.shape and (rows, *x.shape[1:]), x.element) for x in types]


# Before and after.


class NativeCall(RuntimeOp, name="tfrt.native_call"):
    callee: Symbol
    pure = True


class CopyIfSmall(RuntimeOp, name="tfrt_fallback_async.copy_if_small"):
    pure = True


# After `tf-to-tfrt`. A function's first argument and first result are chains.


class CreateOp(Execute, name="tfrt_fallback_async.createop"):
    """Makes the op of a key when the model is loaded. It takes and gives a chain."""


class ExecuteOp(Execute, name="tfrt_fallback_async.executeop"):
    device: str = DEVICE


class ExecuteOpSeq(ExecuteOp, name="tfrt_fallback_async.executeop.seq"):
    """Its first argument and first result are chains."""


# fmt: off
class ConstDenseTensor(Constant, name="tfrt_fallback_async.const_dense_tensor"): ...
class SetResource(Store, name="tfrt_fallback_async.set_resource"): ...
class GetResource(Fetch, name="tfrt_fallback_async.get_resource"): ...
class BatchFunction(Batched, name="tfrt_fallback_async.batch_function"): ...
# fmt: on


class Call(RuntimeOp, name="tfrt.call"):
    callee: Symbol


# fmt: off
class If(Cond, name="tfrt.cond"): ...
class Case(Switch, name="tfrt.case"): ...
class While(Repeat, name="tfrt.while"): ...
class Return(Terminator, name="tfrt.return"): ...
# fmt: on
