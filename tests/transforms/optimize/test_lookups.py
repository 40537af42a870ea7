import numpy as np

from support.rules import RELU, family_test, fires, size, stays, t, w
from tensorkiln.transforms.optimize import lookups

TILING, RESIZE = "upscale_by_tiling", "resize_nearest_neighbor"
IDS = np.array([0, 3, -1, 4, -9, 2**31 - 1], "i4")


def repeat(x, axis, count):
    shape = [-1, *(n * count if i == axis else n for i, n in enumerate(x.shape) if i)]
    multiples = [count if i == axis + 1 else 1 for i in range(5)]
    return t.Reshape(t.Tile(t.ExpandDims(x, axis + 1), multiples), shape)


def broadcast(shape):
    return lambda x: t.Reshape(t.BroadcastTo(x, shape), [1, 4, 9, 2])


def broadcast_any_batch(x):
    shape = t.Pack([size(x, 0), 2, 2, 3, 3, 2])
    return t.Reshape(t.BroadcastTo(x, shape), [-1, 4, 9, 2])


def resize(x, side):
    return t.ResizeNearestNeighbor(x, [side, side], half_pixel_centers=True)


def embed(off):
    return lambda ids: t.FullyConnected(t.OneHot(ids, 4, 1.0, off), w(3, 4), w(3), RELU)


test_rules = family_test(
    lookups,
    fires(TILING, "?x2x3x2", lambda x: repeat(repeat(x, 1, 41), 2, 3), RESIZE),
    fires(TILING, "1x2x1x3x1x2", broadcast([1, 2, 2, 3, 3, 2]), f"reshape {RESIZE}"),
    fires(TILING, "?x2x1x3x1x2", broadcast_any_batch, f"reshape {RESIZE}"),
    stays(TILING, "1x1x2x3x1x2", broadcast([1, 2, 2, 3, 3, 2])),
    stays(TILING, "1x2x3x2", lambda x: repeat(x, 3, 2)),
    fires("upscale_by_gathering", "?x2x3x2", lambda x: t.Gather(x, [0, 0, 1, 1], 1), RESIZE),
    stays("upscale_by_gathering", "1x2x3x2", lambda x: t.Gather(x, [0, 1, 0, 1], 1)),
    fires("merge_upscalings", "1x2x2x1", lambda x: resize(resize(x, 4), 12), RESIZE),
    stays("merge_upscalings", "1x2x2x1", lambda x: resize(resize(x, 3), 6)),
    fires("look_up_rows", "6xi32", embed(0.0), "minimum add embedding_lookup", inputs=[IDS]),
    fires("look_up_rows", "6xi64", embed(0.0), "minimum add gather", inputs=[IDS.astype("i8")]),
    stays("look_up_rows", "6xi32", embed(0.1), inputs=[IDS]),
)
