"""Metadata that refers to tensors or operators by number, and so holds for one graph only."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.formats.flatbuffer import Malformed, Record

MEMORY_PLAN = "OfflineMemoryAllocation"  # Three words, then each tensor's offset in the arena.
CONTROL_DEPENDENCIES = "model_control_dependencies"  # Pairs of operators.
UNPLANNED = -1


class Wiring:
    """A model's graph, apart from how its tensors are numbered and named.

    `order` lists the tensors that take memory at run time, by first use, counted across subgraphs.
    """

    def __init__(self, model: Record, is_constant: Callable[[Record], bool]) -> None:
        import hashlib

        places: dict[int, int] = {}
        digest, self.tensor_count = hashlib.sha256(), 0
        for subgraph in model["subgraphs"]:
            tensors = subgraph["tensors"]
            operators = [
                part for each in subgraph["operators"] for part in (each["inputs"], each["outputs"])
            ]
            for indices in (subgraph["inputs"], *operators, subgraph["outputs"]):
                for index in indices:
                    if 0 <= index < len(tensors) and not is_constant(tensors[index]):
                        place = places.setdefault(self.tensor_count + index, len(places))
                        shape = tuple(tensors[index]["shape"] or ())
                        digest.update(repr((place, shape, tensors[index]["type"])).encode())
                digest.update(b";")
            self.tensor_count += len(tensors)
        self.order, self.digest = list(places), digest.hexdigest()

    def detach_plan(self, plan: bytes) -> bytes:
        """Returns the memory plan with its offsets in `order`."""
        if len(plan) != 4 * (3 + self.tensor_count):
            raise Malformed(f"its {MEMORY_PLAN} does not have one offset for each tensor")
        return plan[:8] + np.frombuffer(plan, "<i4")[3:][self.order].tobytes()

    def attach_plan(self, detached: bytes) -> bytes:
        words = np.full(1 + self.tensor_count, UNPLANNED, "<i4")
        words[0] = self.tensor_count
        words[1:][self.order] = np.frombuffer(detached, "<i4")[2:]
        return detached[:8] + words.tobytes()
