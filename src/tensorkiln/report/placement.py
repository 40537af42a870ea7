"""Where ops run, in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorkiln.report.layout import some_names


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
    kinds: dict[tuple[str, str, str], list[str]] = {}
    for op in ops:
        if op["cause"]:
            kinds.setdefault((op["op"], op["cause"], op["advice"]), []).append(op["name"])
    return [
        f"{kind} at {some_names(names)}: {cause}" + (f"; {advice}" if advice else "")
        for (kind, cause, advice), names in kinds.items()
    ]
