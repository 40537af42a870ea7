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


class AllocateFutures(Allocate, name="tf_mlrt.allocate_futures"):
    pass


class AllocateControlFutures(Allocate, name="mlrt.allocate_control_futures"):
    pass


class Async(RuntimeOp, name="mlrt.async"):
    """Starts a function on another thread, and gives its handle."""

    callee: Symbol


class Fulfil(RuntimeOp):
    """Takes a promise and, unless it only orders effects, its value."""


class TfPromise(Fulfil, name="tf_mlrt.tf_promise"):
    pass


class Promise(Fulfil, name="tf_mlrt.promise"):
    pass


class PromiseControl(Fulfil, name="mlrt.promise_control"):
    pass


class PromiseReturn(Fulfil, name="tf_mlrt.promise_return"):
    is_terminator = True


class Wait(RuntimeOp):
    """Waits for each of its arguments, and gives the values of those that have one."""


class TfAwait(Wait, name="tf_mlrt.tf_await"):
    pass


class Await(Wait, name="tf_mlrt.await"):
    pass


class AwaitAll(Wait, name="tf_mlrt.await_all"):
    pass


class AwaitControl(Wait, name="mlrt.await_control"):
    pass


class AwaitAllControl(Wait, name="mlrt.await_all_control"):
    pass


class AwaitHandle(Wait, name="mlrt.await_handle"):
    pass


class AwaitAllHandle(Wait, name="mlrt.await_all_handle"):
    pass


class ExecuteOp(tfrt.Execute, name="tf_mlrt.executeop"):
    pass


class ConstOp(tfrt.Constant, name="tf_mlrt.constop"):
    pass


class SetResource(tfrt.Store, name="tf_mlrt.set_resource"):
    pass


class GetResource(tfrt.Fetch, name="tf_mlrt.get_resource"):
    pass


class BatchFunction(tfrt.Batched, name="tf_mlrt.batch_function"):
    """Gives futures."""


class If(tfrt.Cond, name="mlrt.cond"):
    pass


class Case(tfrt.Switch, name="mlrt.case"):
    pass


class While(tfrt.Repeat, name="mlrt.while"):
    pass
