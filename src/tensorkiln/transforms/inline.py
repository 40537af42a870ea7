"""Replaces calls by the bodies of their callees."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects.func import CallLike, Func, functions
from tensorkiln.ir import MAX_NESTING, Module, Op, Region, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.cleanup import eliminate_dead_functions

MAX_INLINED_OPS = 1_000_000  # Functions that each call the next twice grow exponentially.


@register_pass("inline")
def inline(module: Module) -> None:
    """Replace each call by the body of its callee, and remove the functions that leaves unused."""
    bodies = {function.sym_name: function.body for function in functions(module)}
    sizes: dict[str, int] = {}
    for function in functions(module):
        if _inlined_size(function.sym_name, function, bodies, sizes, 0) > MAX_INLINED_OPS:
            raise function.error(f"its calls expand to more than {MAX_INLINED_OPS:,} ops")
    # Callers first: a callee that they absorb is dropped without being expanded itself.
    pending = [function for function in functions(module) if function.is_public]
    _expand_calls(pending, bodies)
    eliminate_dead_functions(module)
    _expand_calls([function for function in functions(module) if not function.is_public], bodies)
    eliminate_dead_functions(module)


def _expand_calls(callers: list[Func], bodies: dict[str, Region]) -> None:
    stack = [op for caller in callers for op in caller.walk()]
    while stack:
        op = stack.pop()
        if isinstance(op, CallLike) and op.target in bodies:
            copies = inline_region(bodies[op.target], op.inputs, op)
            stack += (inner for copy in copies for inner in copy.walk())


def inline_region(region: Region, arguments: Sequence[Value], in_place_of: Op) -> list[Op]:
    """Replaces an op by a copy of `region`, whose yields are its results. Returns the copies."""
    copies, yielded = copy_region(region, arguments, in_place_of)
    in_place_of.replace_with(yielded)
    return copies


def copy_region(
    region: Region, arguments: Sequence[Value], site: Op
) -> tuple[list[Op], list[Value]]:
    """Puts a copy of `region` before `site`. Returns the copied ops, and what they yield."""
    if (len(arguments), len(site.results)) != (len(region.arguments), len(region.yielded)):
        raise site.error("its operands and results do not match those of its body")
    assert site.block is not None
    mapping = dict(zip(region.arguments, arguments))
    copies = [op.clone(mapping) for op in list(region.block)[:-1]]
    site.block.insert([*(x.op for x in arguments if x.op), *copies], site, site.loc)
    return copies, [mapping.get(value, value) for value in region.yielded]


def _inlined_size(
    name: str, site: Op, bodies: dict[str, Region], sizes: dict[str, int], depth: int
) -> int:
    if depth > MAX_NESTING:
        raise site.error(f"calls of '{name}' recurse, or nest deeper than {MAX_NESTING}")
    if name not in sizes:
        sizes[name] = sum(
            _inlined_size(op.target, op, bodies, sizes, depth + 1)
            if isinstance(op, CallLike) and op.target in bodies
            else 1
            for op in bodies[name].walk()
        )
    return sizes[name]
