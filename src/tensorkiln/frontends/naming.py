"""Names for a signature's inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence


def unique_names(names: Sequence[str]) -> list[str]:
    """Numbers repeated names: lstm, lstm_1."""
    taken, unique = set(names), dict[str, None]()
    for name in names:
        candidate, number = name, 0
        while candidate in unique or (number and candidate in taken):
            number += 1
            candidate = f"{name}_{number}"
        unique[candidate] = None
    return list(unique)
