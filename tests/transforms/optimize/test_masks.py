import numpy as np

from support.rules import family_test, fires, size, stays, t, w
from tensorkiln.transforms.optimize import masks

KEYS = np.array([[True, False, True], [False] * 3])
SEEN = {"inputs": [w(2, 3, 4), KEYS]}
LOWEST = float(np.finfo(np.float32).min)


def picked(mask, first=0):
    """mask[arange(b)[:, None, None], arange(first, t + first)], as PyTorch exports it"""
    batch, length = size(mask, 0), size(mask, 1)
    shape = t.Pack([batch, 1, length])
    rows = t.Reshape(t.Range(0, batch, 1), [-1, 1, 1])
    columns = t.Range(0, length, 1) if not first else t.ReverseV2(t.Range(0, length, 1), [0])
    return t.GatherNd(mask, t.Pack([t.BroadcastTo(x, shape) for x in (rows, columns)], -1))


def scores(x):
    return t.BatchMatMul(x, t.Abs(x), False, True)


def rows(keys):
    return t.Reshape(keys, [2, 1, 3])


def selected(x, keys, low=-1e9):
    """Two layers that share a mask."""
    p = rows(keys)
    return [t.Softmax(t.SelectV2(p, scores(y), low)) for y in (x, t.Neg(x))]


def without_nan(x, mask):
    weights = t.Softmax(t.Add(scores(x), mask))
    return t.SelectV2(t.LogicalNot(t.LessEqual(weights, np.inf)), 0.0, weights)


def safe_softmax(x, mask):
    logits = t.Add(scores(x), mask)
    seen = t.ReduceAny(t.LogicalNot(t.Equal(logits, -np.inf)), [-1], keep_dims=True)
    weights = t.Softmax(logits)
    return t.SelectV2(t.LogicalNot(seen), t.ZerosLike(weights), weights)


LAYER = "abs batch_matmul add softmax"


def picked_flat(mask, stride):
    rows, columns = (t.Range(0, size(mask, axis), 1) for axis in (0, 1))
    places = t.Add(t.Mul(t.Reshape(rows, [-1, 1]), stride), columns)
    return t.Gather(t.Reshape(mask, [-1]), places)


def causally_guarded(x, delay):
    places = t.Range(0, size(x, 0), 1)
    mask = t.LessEqual(places, t.Sub(t.Reshape(places, [-1, 1]), delay))
    return t.SelectV2(t.ReduceAny(mask, [1], keep_dims=True), x, 0.0)


# fmt: off
test = family_test(
    masks,
    fires("see_first_key", "?x4", lambda x: causally_guarded(x, 0), ""),
    stays("see_first_key", "?x4", lambda x: causally_guarded(x, 1)),
    fires("drop_gather_of_all", "?x?xi1", lambda x: picked_flat(x, size(x, 1)), ""),
    stays("drop_gather_of_all", "?x?xi1", lambda x: picked_flat(x, 1)),
    fires("drop_gather_of_all", "?x?xi1", picked, "expand_dims"),
    fires("drop_gather_of_all", "1x3xi1",
          lambda x: t.GatherNd(x, [[[[0, 0], [0, 1], [0, 2]]]]), "reshape"),
    stays("drop_gather_of_all", "?x?xi1", lambda x: picked(x, first=1)),
    stays("drop_gather_of_all", "2x2xi1",
          lambda x: t.GatherNd(x, [[[0, 0], [1, 0]], [[0, 1], [1, 1]]])),
    stays("drop_gather_of_all", "1x4xi1", lambda x: t.GatherNd(x, [[0, 0], [0, 1], [0, 2]])),
    fires("sink_mask_broadcast", "2x3x3 2x1x3xi1",
          lambda x, p: t.Add(x, t.SelectV2(t.LogicalAnd(np.ones((3, 1), bool), p), 0.0, -9.0)),
          "select_v2 add"),
    stays("sink_mask_broadcast", "1x3xi1", lambda p: t.LogicalAnd(np.tri(3, dtype=bool), p)),
    fires("reduce_before_broadcast", "2x3x4 2x1x3xi1",
          lambda x, p: t.SelectV2(t.ReduceAny(t.BroadcastTo(p, [2, 3, 3]), [2], True), x, 0.0),
          "reduce_any select_v2"),
    stays("reduce_before_broadcast", "2x1xi1",
          lambda p: t.ReduceAny(t.BroadcastTo(p, [2, 3]), [1])),
    fires("mask_by_adding", "2x3x4 2x3xi1", selected,
          f"reshape select_v2 neg {LAYER} {LAYER}", **SEEN),
    stays("mask_by_adding", "2x3x4 2x3xi1", lambda x, keys: selected(x, keys, -5.0)),
    stays("mask_by_adding", "2x3x4 2x3xi1", lambda x, keys: selected(x, keys)[0]),
    fires("guard_rows_by_mask", "2x3x4 2x3xi1",
          lambda x, keys: without_nan(x, t.SelectV2(rows(keys), 0.0, LOWEST)),
          f"reshape select_v2 {LAYER}", **SEEN),
    fires("guard_rows_by_mask", "2x3x4",
          lambda x: safe_softmax(x, np.where(np.tri(3), 0, -np.inf).astype(np.float32)), LAYER),
    fires("guard_rows_by_mask", "2x3x4 2x3xi1",
          lambda x, keys: safe_softmax(x, t.SelectV2(rows(keys), 0.0, -np.inf)),
          f"reshape select_v2 reduce_max greater select_v2 cast {LAYER} mul", **SEEN),
    stays("guard_rows_by_mask", "2x3x4 2x1x3", without_nan),  # This mask may hold NaN.
)
# fmt: on
