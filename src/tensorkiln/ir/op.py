"""The op: one class declares its fields, its result types and its meaning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar, Protocol, Self, dataclass_transform

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir.block import Block, Region
from tensorkiln.ir.fields import Fields
from tensorkiln.ir.types import (
    BF16,
    F16,
    NONE,
    Array,
    Element,
    Handle,
    MaybeDim,
    MaybeDims,
    Quantized,
    Scalar,
    Shape,
    Tensor,
    Type,
    merge_shapes,
)
from tensorkiln.ir.value import NotKnown, Value

OPS: dict[str, type[Op]] = {}  # Every declared op, by its MLIR name.

# What inference and NumPy raise when operands or attributes make no sense together.
MALFORMED = (ValueError, IndexError, TypeError, KeyError, ArithmeticError, StopIteration)


class Machine(Protocol):
    """What ops with regions, callees or state need from the evaluator."""

    state: dict[Any, Any]  # Variables and tables, by handle. It outlives a call.

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]: ...
    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]: ...


@dataclass_transform(eq_default=False)
class Op:
    """Annotations declare an op's fields, in the order of its constructor and of `match`.

    `Value`, `Value | None` and `list[Value]` are operands, `Region` and `list[Region]` are
    regions, and anything else is an attribute. A subclass without `name=` is abstract.
    A new op is in no block, and leaves the graph untouched until it is inserted.
    """

    __slots__ = (
        "_refined_at",
        "attributes",
        "block",
        "loc",
        "next",
        "operands",
        "previous",
        "regions",
        "results",
    )

    name: str
    fields: ClassVar[Fields]
    pure = True  # No state is read or written: it may be merged, moved or removed.
    foldable = True  # With constant operands, it may be replaced by its value.
    symbolic = False  # `compute` also works on shape vectors with symbolic entries; see entries.py.
    is_random = False  # No two implementations give the same values.
    is_terminator = False
    is_isolated = False  # Its regions use no value from outside.

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.fields = Fields.of(cls)
        cls.__match_args__ = tuple(cls.fields.kinds)  # type: ignore[attr-defined,misc]
        if name is not None:
            cls.name = name
            OPS[name] = cls

    def __init__(self, *positional: Any, **named: Any) -> None:
        fields = self.fields
        given = fields.defaults.copy()
        given.update(zip(fields.kinds, positional), **named)
        if given.keys() != fields.kinds.keys() or len(positional) > len(given):
            raise TypeError(f"{self.name} takes {', '.join(fields.kinds)}; got {', '.join(given)}")
        self._fill(*fields.split(given))
        self._infer_results()

    @classmethod
    def build(
        cls,
        operands: Iterable[Value | None],
        attributes: dict[str, Any],
        types: Iterable[Type] | None = None,
        regions: Iterable[Region] = (),
        loc: str = "",
    ) -> Self:
        """Builds an op from generic parts, as files give them. Absent `types` are inferred."""
        op, fields, operands = cls.__new__(cls), cls.fields, list(operands)
        for place in fields.optional:
            if place <= len(operands):
                given = operands[place] if place < len(operands) else None
                if given is None or given.type == NONE:
                    operands[place : place + 1] = [None]
        op._fill(operands, dict(attributes), list(regions), loc)
        if types is None:
            op._infer_results()
        else:
            op._set_results(types)
        return op

    def _fill(
        self, operands: list[Any], attributes: dict[str, Any], regions: list[Region], loc: str = ""
    ) -> None:
        self.operands: list[Value | None] = operands
        self.attributes, self.regions, self.loc = attributes, regions, loc
        self.results: list[Value] = []
        self._refined_at: list[object] | None = None
        self.block: Block | None = None
        self.previous: Op | None = None
        self.next: Op | None = None
        for region in regions:
            region.owner = self
        for name, enum in self.fields.enums.items():
            if isinstance(written := attributes.get(name), str):
                attributes[name] = enum._value2member_map_.get(written, written)

    def _set_results(self, types: Iterable[Type]) -> None:
        self.results = [Value(type, self, index) for index, type in enumerate(types)]

    def _infer_results(self) -> None:
        types, dims = self._inferred()
        self._set_results(types)
        if dims and None in self.results[0].shape:
            self.results[0].derive_dims(dims)
            self._mark_refined()

    def replace(self, **changes: Any) -> Self:
        """Returns a changed copy, with shapes inferred anew. Quantized results keep their type."""
        fields = self.fields
        given = {name: getattr(self, name) for name in fields.kinds if name not in changes}
        given |= changes
        if given.keys() != fields.kinds.keys():
            raise TypeError(f"{self.name} has no field {', '.join(given - fields.kinds.keys())}")
        operands, attributes, regions = fields.split(given)
        attributes |= {k: v for k, v in self.attributes.items() if k not in fields.kinds}
        regions = [region.clone() if region.owner else region for region in regions]
        op = self.build(operands, attributes, [x.type for x in self.results], regions, self.loc)
        op._infer_results()
        for old, new in zip(self.results, op.results):
            match old.type, new.type:
                case Tensor(_, Quantized() as element), Tensor(shape, Quantized()):
                    new.type = Tensor(shape, element)
        return op

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        """Returns a detached copy. `mapping` substitutes operands, and gains the results."""
        mapping = {} if mapping is None else mapping
        copy = type(self).__new__(type(self))
        copy.__dict__.update(self.__dict__)
        operands = [x and mapping.get(x, x) for x in self.operands]
        regions = [region.clone(mapping) for region in self.regions]
        copy._fill(operands, dict(self.attributes), regions, self.loc)
        copy._set_results(result.type for result in self.results)
        for old, new in zip(self.results, copy.results):
            new.name, new.details, mapping[old] = old.name, old.details, new
        return copy

    # Types. Most ops override `result_shape` or `result_element`; those with several results
    # override `infer`. All three raise ValueError for operands that do not fit together.

    def result_shape(self) -> Iterable[MaybeDim] | None:
        """Infers the shape. If it reads `dims`, not `shape`, the operands' symbols carry over."""
        return self.inputs[0].dims

    def result_dims(self, index: int) -> Iterable[MaybeDim] | None:
        """Infers the symbolic shape of one result, for an op that overrides `infer`."""
        return self.result_shape() if type(self).infer is Op.infer else None

    def result_element(self) -> Element:
        return self.inputs[0].element

    def infer(self) -> Type | Sequence[Type]:
        try:
            return Tensor(self.result_shape(), self.result_element())
        except NotKnown:
            return Tensor(None, self.result_element())

    def inferred_types(self) -> list[Type]:
        try:
            inferred = self.infer()
        except MALFORMED as error:
            raise self.error(str(error)) from error
        return [inferred] if isinstance(inferred, Type) else list(inferred)

    def inferred_dims(self, index: int) -> MaybeDims:
        try:
            return tuple(self.result_dims(index) or ())
        except (NotKnown, *MALFORMED):  # `inferred_types` is what reports a malformed op.
            return ()

    def _inferred(self) -> tuple[list[Type], MaybeDims | None]:
        """Returns the result types and, if one call of `result_shape` gives both, the `dims`."""
        if type(self).infer is Op.infer and type(self).result_dims is Op.result_dims:
            try:
                if (shape := self.result_shape()) is not None:
                    dims = tuple(shape)
                    return [Tensor(dims, self.result_element())], dims
            except (NotKnown, *MALFORMED):
                pass
        return self.inferred_types(), None

    def refine(self) -> bool:
        """Adds what inference knows to the results' types. Returns whether any changed."""
        if self._refined_at and self._refined_at == self._types():
            return False
        if all(map(_is_settled, self.results)):
            return False
        changed, (types, dims) = False, self._inferred()
        for result, inferred in zip(self.results, types):
            if inferred == result.type:
                continue
            try:
                refined = refined_type(result.type, inferred)
            except ValueError as error:
                raise self.error(f"stated and inferred {error}") from error
            if refined != result.type:
                changed, result.type = True, refined
        for result in self.results:
            if result.derived is not None:
                changed |= result.derive_dims(dims)
        self._mark_refined()
        return changed

    def _mark_refined(self) -> None:
        """Records the types that inference saw, unless regions or computed integers count too."""
        is_final = not (self.regions or any(map(_is_computed_integer, self.operands)))
        self._refined_at = self._types() if is_final else None

    def _types(self) -> list[object]:
        return [
            x and (x.derived if x.derived and x.derived[0] is x.type else x.type)
            for x in self.operands + self.results
        ]

    # Meaning. Most ops override `compute`; those that need a `Machine` override `execute`.

    def compute(self, *operands: Any, **_: Any) -> Any:
        """Returns the result (a sequence, if several), given an array for each operand field.

        It never writes to an operand, and may return a view. The caller casts to the result type.
        """
        raise NotImplementedError

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        """Returns a run-time value for each result. Half precision is computed in float32."""
        widened = [
            array.astype(np.float32) if x is not None and _element(x) in (F16, BF16) else array
            for x, array in zip(self.operands, operands)
        ]
        return [
            np.asarray(array, element.dtype)
            if isinstance(element := _element(result), Scalar | Quantized)
            else array
            for result, array in zip(self.results, self.compute_all(widened), strict=True)
        ]

    def compute_all(self, operands: list[Any]) -> list[Any]:
        """Calls `compute` on a flat list of operands, and returns a list of results."""
        computed = self.compute(*self.fields.group(operands))
        if isinstance(computed, list | tuple):
            return list(computed)
        return [computed] if self.results else []

    @property
    def constant(self) -> Array | None:
        return None

    # Structure.

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def inputs(self) -> list[Value]:
        """Lists the operands that are present."""
        operands: list[Any] = self.operands
        return operands.copy() if all(operands) else [x for x in operands if x]

    def captures(self) -> list[Value]:
        """Returns the outer values that its regions use, in order of first use."""
        if not self.regions:
            return []
        return list(dict.fromkeys(x for region in self.regions for x in region.captures()))

    @property
    def parent(self) -> Op | None:
        return None if self.block is None else self.block.owner

    @property
    def is_pure(self) -> bool:
        return self.pure and (not self.regions or all(op.pure for op in self.walk()))

    @property
    def is_dead(self) -> bool:
        for result in self.results:
            if result.users:
                return False
        return not self.is_terminator and self.is_pure

    def walk(self) -> Iterator[Op]:
        """Yields this op, then all that it holds, in order."""
        return chain((self,), *map(Region.walk, self.regions))

    def count_uses(self, change: int) -> None:
        for operand in self.operands:
            if operand is not None:
                if count := operand.users.get(self, 0) + change:
                    operand.users[self] = count
                else:
                    del operand.users[self]

    def set_operands(self, operands: Iterable[Value | None]) -> None:
        """Replaces the operands. Detached expressions among them are inserted before this op."""
        operands, self._refined_at = list(operands), None
        if self.block is None:
            self.operands = operands
            return
        self.block.insert([x.op for x in operands if x and x.op], self, self.loc)
        self.count_uses(-1)
        self.operands = operands
        self.count_uses(+1)

    def replace_operand(self, old: Value, new: Value) -> None:
        """Makes this op read `new` for `old`, without relinking its other operands."""
        assert self.block is not None
        if new.op is not None and new.op.block is None:
            self.block.insert([new.op], self, self.loc)
        if new.constant is not old.constant or old.is_origin or isinstance(_element(new), Handle):
            self._refined_at = None  # Inference reads more of these than their type.
        self.operands, place = list(self.operands), -1
        count = old.users.pop(self)
        for _ in range(count):
            self.operands[place := self.operands.index(old, place + 1)] = new
        new.users[self] = new.users.get(self, 0) + count

    def erase(self) -> None:
        for result in self.results:
            assert not result.users, f"{self} is still used"
        for op in list(self.walk()) if self.regions else (self,):
            if op.block is not None:
                op.block.unlink(op)

    def replace_with(self, replacement: Op | Sequence[Value]) -> list[Op]:
        """Puts `replacement` in this op's place. Returns the ops that were inserted."""
        assert self.block is not None
        values = replacement.results if isinstance(replacement, Op) else replacement
        roots = [replacement] if isinstance(replacement, Op) else [x.op for x in values if x.op]
        new = set(inserted := self.block.insert(roots, self, self.loc))
        for old, value in zip(self.results, values, strict=True):
            if old.name and value.op in new:
                value.name = old.name
            old.replace_uses(value)
        self.erase()
        return inserted

    def error(self, cause: str) -> ModelError:
        return ModelError(f"{self}: {cause}")

    def __repr__(self) -> str:
        return f"{self.name} at '{self.loc}'" if self.loc else self.name


class UnknownOp(Op):
    """An op without a class. It keeps its declared types, and is assumed to have effects."""

    pure = False
    foldable = False

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.results]


def create_op(
    name: str,
    operands: Iterable[Value | None],
    attributes: dict[str, Any],
    types: Iterable[Type] | None = None,
    regions: Iterable[Region] = (),
    loc: str = "",
) -> Op:
    """Calls `Op.build` for the op of this name, declared or not."""
    op = OPS.get(name, UnknownOp).build(operands, attributes, types, regions, loc)
    if isinstance(op, UnknownOp):
        op.name = name
    return op


def refined_type(stated: Type, inferred: Type) -> Type:
    """Returns `stated`, with the sizes (and a handle's contents) that only `inferred` knows."""
    if not isinstance(stated, Tensor) or not isinstance(inferred, Tensor):
        return stated
    element = stated.element
    if isinstance(element, Handle) and isinstance(inferred.element, Handle):
        held = inferred.element.held or element.held
        if len(held) == len(element.held):
            held = tuple(a.with_shape(_merged(a, b)) for a, b in zip(element.held, held))
        element = Handle(element.kind, held)
    return Tensor(_merged(stated, inferred), element)


def _merged(a: Tensor, b: Tensor) -> Shape | None:
    return merge_shapes(a.shape, b.shape)


def _element(value: Value) -> Element | None:
    return value.type.element if isinstance(value.type, Tensor) else None


def _is_computed_integer(value: Value | None) -> bool:
    if value is None or not isinstance(value.type, Tensor):
        return False
    return value.type.element.is_integer and value.constant is None


def _is_settled(value: Value) -> bool:
    type = value.type
    return not isinstance(type, Tensor) or (type.is_static and not isinstance(type.element, Handle))
