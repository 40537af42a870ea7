"""Finds the ops that LiteRT would refuse, from what each op declares of its kernel."""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import MALFORMED, Module, NotKnown, Op
from tensorkiln.rewrite import register_pass


@register_pass("tfl-runtime-verify")
def verify_runtime_support(module: Module) -> None:
    """Refuse the module if stock LiteRT lacks a kernel for an op's types, ranks or options."""
    refused: dict[tuple[str, str], list[Op]] = {}
    for op in module.walk():
        if isinstance(op, tfl.TflOp) and (cause := _refusal(op)):
            refused.setdefault((op.name, cause), []).append(op)
    if refused:
        lines = [
            f"  {first}{f' and {len(rest)} more' if rest else ''}: {cause}"
            for (_, cause), (first, *rest) in refused.items()
        ]
        way_out = "Cast or reshape around these ops in the model, to what their kernels take."
        raise ModelError("\n".join(["LiteRT cannot run these ops:", *lines, way_out]))


def _refusal(op: tfl.TflOp) -> str | None:
    try:
        return op.refusal()
    except NotKnown:
        return None
    except MALFORMED as error:
        return str(error)
