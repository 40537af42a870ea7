"""Lists, all at once, the ops that legalization left behind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tensorkiln.errors import ModelError
from tensorkiln.ir import STRING, Const, Module, Op, Placed, Tensor, UnknownOp
from tensorkiln.rewrite import Rule, why_unmatched

WRITABLE = "tfl.", "func.", "builtin."
PLACES_SHOWN = 2
MAX_LINES = 24


def refuse_unsupported(module: Module, rules: Sequence[Rule] = ()) -> None:
    """Raises an error that lists the ops left, and why each of `rules` declined them."""
    left = [
        op
        for op in module.walk()
        if not (op.name.startswith(WRITABLE) or op.is_terminator or isinstance(op, Const))
        and (op.parent is None or op.parent.name != "tfl.custom_tf")
    ]
    if not left:
        return
    kinds: dict[tuple[str, str], list[Op]] = defaultdict(list)
    # An op that we know may be stuck only for want of the shapes that an unknown one hides.
    unknown = [op for op in left if isinstance(op, UnknownOp)]
    for op in left:
        if not (unknown and not isinstance(op, UnknownOp) and _lacks_shapes(op)):
            kinds[op.name, why_unmatched(op, rules)].append(op)

    lines = listing(kinds, "builtins")
    if any(map(_handles_text, left)):
        lines.append("Builtins cannot process text or encoded files: do that outside the model.")
        lines.append("Export only the numeric part, or cut a GraphDef with --input NODE.")
    if any(map(_lacks_shapes, left)) and not unknown:
        lines.append("Where a shape is missing, give it with --input NAME:1,224,224,3.")
    lines.append("Define an op as a @composite (--plugin), or keep it with --allow-custom-ops.")
    raise ModelError("\n".join(lines))


def listing(kinds: dict[tuple[str, str], list[Op]], target: str) -> list[str]:
    """Returns the error's lines. `kinds` has the ops of each name and reason."""
    lines = [f"{len(kinds)} kind{'s' * (len(kinds) > 1)} of op cannot be written as {target}:"]
    listed = sorted(kinds.items())
    for (name, reason), ops in listed[:MAX_LINES]:
        lines.append(f"  {name}{_places(ops)}{': ' * bool(reason)}{reason}")
    if rest := listed[MAX_LINES:]:
        lines.append("  and " + ", ".join(dict.fromkeys(name for (name, _), _ in rest)))
    return lines


def _places(ops: list[Op]) -> str:
    places = list(dict.fromkeys(op.loc for op in ops if op.loc))
    if not places:
        return ""
    more = f" and {len(places) - PLACES_SHOWN} more" if len(places) > PLACES_SHOWN else ""
    return " at " + ", ".join(map(_format_place, places[:PLACES_SHOWN])) + more


def _format_place(place: str) -> str:
    source = place.source if isinstance(place, Placed) else place
    return f"'{place}'" if source == place else f"'{place}' ({source})"


def _tensors(op: Op) -> list[Tensor]:
    return [x.type for x in (*op.inputs, *op.results) if isinstance(x.type, Tensor)]


def _lacks_shapes(op: Op) -> bool:
    return not all(tensor.is_static for tensor in _tensors(op))


def _handles_text(op: Op) -> bool:
    return any(tensor.element is STRING for tensor in _tensors(op))
