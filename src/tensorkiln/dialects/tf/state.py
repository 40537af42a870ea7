"""Resource variables and hash tables."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.tf import scattering
from tensorkiln.dialects.tf.updates import TensorStridedSliceUpdate
from tensorkiln.ir import Array, Element, Handle, Machine, Op, ShapeAttribute, Tensor, Type, Value


def resource_type(*held: Tensor) -> Tensor:
    return Tensor((), Handle("resource", held))


def variable_type(resource: Value, like: Value | None = None) -> Tensor:
    """Returns the variable's type: the handle's, or else with the element type of `like`."""
    if held := common.held_types(resource):
        return held[0]
    if like is None:
        raise ValueError("its operand is not a variable of a known type")
    return Tensor(None, like.element)


class VarHandleOp(Op, name="tf.VarHandleOp"):
    """In MLIR text, only its result's type says what it holds."""

    dtype: Element | None = None
    shape: ShapeAttribute | None = None
    shared_name: str = ""

    def infer(self) -> Type:
        if self.dtype is None:
            return self.result.type
        return resource_type(Tensor(None if self.shape is None else self.shape.shape, self.dtype))

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [self.shared_name]


class VariableReader(common.Stateful):
    """It only reads, so it may go when nothing uses its result."""

    @property
    def held(self) -> Tensor:
        return variable_type(self.resource, *self.results)


class ReadVariableOp(VariableReader, common.ReadVariable, name="tf.ReadVariableOp"):
    def infer(self) -> Type:
        return self.held


class VariableShape(VariableReader, name="tf.VariableShape"):
    out_type: Element = ir.I32

    def infer(self) -> Type:
        shape = self.held.shape
        return Tensor([None if shape is None else len(shape)], self.out_type)

    def apply(self, state: dict[Any, Any], key: str) -> Any:
        return common.contents(state, key).shape


class ResourceGather(VariableReader, name="tf.ResourceGather"):
    indices: Value
    batch_dims: int = 0

    def infer(self) -> Type:
        params, indices, axis = self.held.shape, self.indices.tensor.shape, self.batch_dims
        if params is None or indices is None:
            return self.held.with_shape(None)
        return self.held.with_shape(common.gathered_shape(params, indices, axis, axis))

    def apply(self, state: dict[Any, Any], key: str, indices: Array) -> Any:
        return common.gather(common.contents(state, key), indices, self.batch_dims, self.batch_dims)


class ResourceGatherNd(VariableReader, name="tf.ResourceGatherNd"):
    indices: Value

    def infer(self) -> Type:
        return common.GatherNd(Value(self.held), self.indices).result.type

    def apply(self, state: dict[Any, Any], key: str, indices: Array) -> Any:
        gather = common.GatherNd(Value(self.held), self.indices)
        return gather.compute(common.contents(state, key), indices)


class AssignVariableOp(common.AssignVariable, name="tf.AssignVariableOp"): ...


class VariableUpdate(common.Stateful):
    """`variable = function(variable, value)`."""

    value: Value
    function: ClassVar[np.ufunc]

    def apply(self, state: dict[Any, Any], key: str, value: Array) -> Any:
        state[key] = np.asarray(self.function(common.contents(state, key), value))


class AssignAddVariableOp(VariableUpdate, name="tf.AssignAddVariableOp"):
    function = np.add


class AssignSubVariableOp(VariableUpdate, name="tf.AssignSubVariableOp"):
    function = np.subtract


class ResourceScatterNd(common.Stateful):
    """`variable = scatter(variable, indices, updates)`."""

    indices: Value
    updates: Value
    scatter: ClassVar[type[scattering.TensorScatter]]

    def apply(self, state: dict[Any, Any], key: str, indices: Array, updates: Array) -> Any:
        old = common.contents(state, key)
        scatter = self.scatter(Value(Tensor.of(old)), self.indices, self.updates)
        state[key] = scatter.compute(old, indices, updates)


class ResourceScatterNdUpdate(ResourceScatterNd, name="tf.ResourceScatterNdUpdate"):
    scatter = scattering.TensorScatterUpdate


class ResourceScatterNdAdd(ResourceScatterNd, name="tf.ResourceScatterNdAdd"):
    scatter = scattering.TensorScatterAdd


class ResourceScatterNdSub(ResourceScatterNd, name="tf.ResourceScatterNdSub"):
    scatter = scattering.TensorScatterSub


class ResourceScatter(ResourceScatterNd):
    """Its indices pick whole rows, and a scalar update stands for all of them."""

    def apply(self, state: dict[Any, Any], key: str, indices: Array, updates: Array) -> Any:
        super().apply(state, key, indices[..., None], updates)


class ResourceScatterUpdate(ResourceScatter, name="tf.ResourceScatterUpdate"):
    scatter = scattering.TensorScatterUpdate


class ResourceScatterAdd(ResourceScatter, name="tf.ResourceScatterAdd"):
    scatter = scattering.TensorScatterAdd


class ResourceScatterSub(ResourceScatter, name="tf.ResourceScatterSub"):
    scatter = scattering.TensorScatterSub


class ResourceStridedSliceAssign(common.Stateful, name="tf.ResourceStridedSliceAssign"):
    """`variable[subscripts] = value`. Its other fields are TensorStridedSliceUpdate's."""

    begin: Value
    end: Value
    strides: Value
    value: Value
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def update_of(self, old: Value) -> Op:
        return TensorStridedSliceUpdate.build([old, *self.inputs[1:]], self.attributes)

    def apply(self, state: dict[Any, Any], key: str, *operands: Array) -> Any:
        old = common.contents(state, key)
        state[key] = self.update_of(Value(Tensor.of(old))).compute(old, *operands)


class HashTableV2(Op, name="tf.HashTableV2"):
    """A table that is filled once, by an initializer."""

    key_dtype: Element
    value_dtype: Element
    shared_name: str = ""

    def infer(self) -> Type:
        return resource_type(Tensor((), self.key_dtype), Tensor((), self.value_dtype))

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [self.shared_name]


class LookupTableImportV2(common.TableImport, name="tf.LookupTableImportV2"): ...


class LookupTableFindV2(common.TableFind, name="tf.LookupTableFindV2"): ...


class LookupTableSizeV2(common.TableSize, name="tf.LookupTableSizeV2"):
    def infer(self) -> Type:
        return Tensor((), ir.I64)
