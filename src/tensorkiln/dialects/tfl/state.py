"""Resource variables, hash tables, and the function that gives them their first contents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.ir import I64, RESOURCE, Element, Machine, Symbol, Tensor, Type


class VarHandle(TflOp, name="tfl.var_handle"):
    container: str = ""
    shared_name: str = ""
    kernel = Kernel(["2.6"])

    def infer(self) -> Type:
        return self.result.type if self.results else Tensor((), RESOURCE)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [f"{self.container}/{self.shared_name}"]


class ReadVariable(common.ReadVariable, TflOp, name="tfl.read_variable"):
    """The kernel copies as many bytes as the result's declared shape has."""

    kernel = Kernel(["2.6"])

    def infer(self) -> Type:
        return self.result.type


class AssignVariable(common.AssignVariable, TflOp, name="tfl.assign_variable"):
    kernel = Kernel(["2.6"])


class CallOnce(TflOp, name="tfl.call_once"):
    """Runs a function, unless some CallOnce of the model has already run it."""

    session_init_function: Symbol
    kernel = Kernel(["2.5"])
    pure = False

    def infer(self) -> Sequence[Type]:
        return ()

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        if (done := (CallOnce, self.session_init_function)) not in machine.state:
            machine.state[done] = True
            machine.call(self.session_init_function, ())
        return []


class Hashtable(TflOp, name="tfl.hashtable"):
    """A table from strings to int64, or back. Variables take their ids from the same numbers."""

    table_id: int
    key_dtype: Element
    value_dtype: Element
    kernel = Kernel(["2.5"])

    def infer(self) -> Type:
        return self.result.type if self.results else Tensor([1], RESOURCE)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [f"table {self.table_id}"]


class HashtableImport(common.TableImport, TflOp, name="tfl.hashtable_import"):
    kernel = Kernel(["2.5"])


class HashtableFind(common.TableFind, TflOp, name="tfl.hashtable_find"):
    kernel = Kernel(["2.5"])


class HashtableSize(common.TableSize, TflOp, name="tfl.hashtable_size"):
    kernel = Kernel(["2.5"])

    def infer(self) -> Type:
        return self.result.type if self.results else Tensor([1], I64)
