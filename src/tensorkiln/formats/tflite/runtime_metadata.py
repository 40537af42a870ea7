"""TAC's `.rtmeta` file: for each op of a .tflite, its device and its cost on every device."""

from __future__ import annotations

from collections.abc import Sequence

import flatbuffers

OpEntry = tuple[int, int, Sequence[float]]  # The op's index, its hardware's, and a cost for each.


def write_runtime_metadata(
    hardware: Sequence[str], subgraphs: Sequence[Sequence[OpEntry]]
) -> bytes:
    builder = flatbuffers.Builder()

    def vector(items: Sequence[float], prepend: str = "PrependUOffsetTRelative") -> int:
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            getattr(builder, prepend)(item)
        return int(builder.EndVector())

    def table(*offsets: int) -> int:
        builder.StartObject(len(offsets))
        for slot, offset in enumerate(offsets):
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(builder.EndObject())

    def op_metadata(index: int, device: int, costs: Sequence[float]) -> int:
        costs_at = vector(costs, "PrependFloat32")
        builder.StartObject(3)
        builder.PrependInt32Slot(0, index, 0)
        builder.PrependUint8Slot(1, device, 0)
        builder.PrependUOffsetTRelativeSlot(2, costs_at, 0)
        return int(builder.EndObject())

    names = table(vector([builder.CreateString(name) for name in hardware]))
    graphs = [table(vector([op_metadata(*op) for op in ops])) for ops in subgraphs]
    builder.Finish(table(names, vector(graphs)))
    return bytes(builder.Output())
