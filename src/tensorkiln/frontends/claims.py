"""Constants that a file only claims. They take no memory until something computes with them."""

from __future__ import annotations

from tensorkiln.ir import MAX_CLAIMED, Module, format_shape, unsplat


def check_splats(module: Module) -> None:
    """Refuses huge splats, which take a few bytes to declare and would fill the disk if written."""
    claimed = 0
    for op, array in module.arrays():
        claimed += array.size - unsplat(array).size
        if claimed > MAX_CLAIMED:
            raise op.error(
                f"it repeats one value over {format_shape(array.shape)}, so such constants come to "
                f"over {MAX_CLAIMED:,} elements. Export the model with its real weights."
            )
