"""Where ops run, in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorkiln.report.layout import short_name

NAMES_SHOWN = 2


def summary(facts: dict[str, Any]) -> str:
    counts, first = facts["op_counts"], facts["targets"][0]
    if set(counts) <= {first}:
        return f"wholly on {first}"
    places = {device: "nowhere" if device == "none" else f"on {device}" for device in counts}
    return ", ".join(f"{count} op{'s' * (count > 1)} {places[x]}" for x, count in counts.items())


def cost(facts: dict[str, Any]) -> str:
    origins = (
        f"{device}: {f'fitted to {how}' if how else 'estimates, not measured'}"
        for device, how in facts["measured_costs"].items()
        if device in facts["op_counts"]
    )
    return f"about {facts['microseconds'] / 1000:.3g} ms of compute ({'; '.join(origins)})"


def off_device_lines(ops: Iterable[dict[str, Any]]) -> list[str]:
    """A line for each kind of op and cause."""
    kinds: dict[tuple[str, str, str], list[str]] = {}
    for op in ops:
        if op["cause"]:
            name = short_name(op["name"])
            kinds.setdefault((op["op"], op["cause"], op["advice"]), []).append(f"'{name}'")
    lines = []
    for (kind, cause, advice), names in kinds.items():
        more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
        where = ", ".join(names[:NAMES_SHOWN]) + more
        lines.append(f"{kind} at {where}: {cause}{f'; {advice}' * bool(advice)}")
    return lines
