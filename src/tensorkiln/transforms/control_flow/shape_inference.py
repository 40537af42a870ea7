"""Shapes through loops. A carried value's type is the tightest valid in every iteration."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.errors import ModelError
from tensorkiln.ir import Handle, Module, Op, Region, Tensor, Value, refined_type
from tensorkiln.rewrite import register_pass

MAX_SEARCH_DEPTH = 6  # A search repeats those of the loops within it. Deeper ones keep their types.


@register_pass("tf-shape-inference")
def infer_shapes(module: Module) -> None:
    """Refine every type, those of loop-carried values and of list items included."""
    _infer_within(module, 0)


def _infer_within(op: Op, depth: int) -> None:
    """Infers shapes inside `op`, except in a dead branch, which may be meant for other shapes."""
    taken = op.taken if isinstance(op, common.Branch) else None
    for region in op.regions if taken is None else [taken]:
        for block in region.blocks:
            for inner in block:
                if isinstance(inner, common.Loop) and depth < MAX_SEARCH_DEPTH:
                    _infer_loop(inner, depth + 1)
                else:
                    _infer_within(inner, depth)
                inner.refine()


def _infer_loop(loop: common.Loop, depth: int) -> None:
    """Starts from the first iteration's types, and widens them until they are a fixed point."""
    stated = {x: x.type for region in loop.regions for x in _values_of(region)}

    def suppose(types: list[Tensor]) -> list[Tensor]:
        for value, type in stated.items():
            value.type = type
        for region in loop.regions:
            for argument, type in zip(region.arguments, types, strict=True):
                argument.type = refined_type(argument.type, type)
        _infer_within(loop, depth)
        yielded = zip(types, loop.body.yielded, strict=True)
        return [common.either_type(type, value.tensor) for type, value in yielded]

    initial = [value.tensor for value in loop.initial]
    for start in (initial, [*map(_rank_only, initial)], [*map(common.without_shape, initial)]):
        types = start
        try:
            while (widened := suppose(types)) != types:
                # A list has taken the shape of its items on trust, so it starts again with them.
                is_wider = any(new.shape != old.shape for new, old in zip(widened, types))
                types = [
                    first.with_shape(new.shape) if is_wider else new
                    for first, new in zip(start, widened)
                ]
            return
        except (ModelError, ValueError) as error:
            # Perhaps in a branch that only later iterations, with other shapes, take.
            failure = error
    raise failure if isinstance(failure, ModelError) else loop.error(str(failure))


def _rank_only(type: Tensor) -> Tensor:
    keeps_shape = type.shape is None or isinstance(type.element, Handle)
    return type if keeps_shape else type.with_shape([None] * len(type.shape or ()))


def _values_of(region: Region) -> list[Value]:
    ops = list(region.walk())
    regions = [region, *(inner for op in ops for inner in op.regions)]
    arguments = [x for each in regions for block in each.blocks for x in block.arguments]
    return [*arguments, *(result for op in ops for result in op.results)]
