"""Reshapes move nothing, so their padding stays where it was: only its description changes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.rewrite import require
from tensorkiln.runtime.padding.builder import Layout, Padder
from tensorkiln.runtime.padding.sizes import Parts, Size, size_of


def regrouped(padder: Padder, layout: Layout, shape: Sequence[Size]) -> Layout:
    """Returns the layout of the same memory with another shape, filling axes from the last."""
    sizes, remaining, result = padder.sizes, list(_merged(sum(layout, ()))), []
    for size in map(sizes.bounded, reversed(shape)):
        taken: Parts = ()
        while (room := sizes.capacity(size) // sizes.capacity(size_of(taken))) > 1:
            require(remaining, "its sizes do not add up")
            last = remaining.pop()
            if isinstance(last, int) or sizes.seems_fixed(size // size_of(taken)):
                sizes.equate(last // room * room, last)
                remaining += [rest for rest in padder.part(last // room) if rest != 1]
                last = room
            taken = last, *taken
        sizes.equate(size_of(taken), size)
        result.append(tuple(map(sizes.bounded, _merged(taken))) or (1,))
    require(not remaining, "its sizes do not add up")
    return result[::-1]


def _merged(parts: Sequence[Size]) -> Parts:
    """Returns parts with each fixed one multiplied into the one before it."""
    merged: list[Size] = []
    for part in parts:
        if isinstance(part, int) and merged:
            merged[-1] *= part
        elif part != 1:
            merged.append(part)
    return tuple(merged)
