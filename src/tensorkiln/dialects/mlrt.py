"""The lowering for several threads: streams, and the promises and futures between them."""

from __future__ import annotations

from tensorkiln.dialects import tfrt
from tensorkiln.dialects.tfrt import RuntimeOp
from tensorkiln.ir import OpaqueType, Symbol

TENSOR = OpaqueType("!tf_mlrt.tensor")
PROMISE, FUTURE = OpaqueType("!mlrt.promise"), OpaqueType("!mlrt.future")
HANDLE = OpaqueType("!mlrt.async_handle")


class Allocate(RuntimeOp):
    """Gives all the promises, then the future of each."""

    num_futures: int


class AllocateFutures(Allocate, name="tf_mlrt.allocate_futures"): ...


class AllocateControlFutures(Allocate, name="mlrt.allocate_control_futures"): ...


class Async(RuntimeOp, name="mlrt.async"):
    """Starts a function on another thread, and gives its handle."""

    callee: Symbol


class Fulfil(RuntimeOp):
    """Takes a promise and, unless it only orders effects, its value."""


class TfPromise(Fulfil, name="tf_mlrt.tf_promise"): ...


class Promise(Fulfil, name="tf_mlrt.promise"): ...


class PromiseControl(Fulfil, name="mlrt.promise_control"): ...


class PromiseReturn(Fulfil, name="tf_mlrt.promise_return"):
    is_terminator = True


class Wait(RuntimeOp):
    """Waits for each of its arguments, and gives the values of those that have one."""


# fmt: off
class TfAwait(Wait, name="tf_mlrt.tf_await"): ...
class Await(Wait, name="tf_mlrt.await"): ...
class AwaitAll(Wait, name="tf_mlrt.await_all"): ...
class AwaitControl(Wait, name="mlrt.await_control"): ...
class AwaitAllControl(Wait, name="mlrt.await_all_control"): ...
class AwaitHandle(Wait, name="mlrt.await_handle"): ...
class AwaitAllHandle(Wait, name="mlrt.await_all_handle"): ...
class ExecuteOp(tfrt.Execute, name="tf_mlrt.executeop"): ...
class ConstOp(tfrt.Constant, name="tf_mlrt.constop"): ...
class SetResource(tfrt.Store, name="tf_mlrt.set_resource"): ...
class GetResource(tfrt.Fetch, name="tf_mlrt.get_resource"): ...
# fmt: on


class BatchFunction(tfrt.Batched, name="tf_mlrt.batch_function"):
    """Gives futures."""


class If(tfrt.Cond, name="mlrt.cond"): ...


class Case(tfrt.Switch, name="mlrt.case"): ...


class While(tfrt.Repeat, name="mlrt.while"): ...
