import numpy as np

from support.rules import RELU, family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import clamps

MERGE, FUSE = "merge_clamps", "fuse_activation"
WIDE = {"inputs": [np.linspace(-8, 8, 9, dtype="f4")]}

test_rules = family_test(
    clamps,
    fires(MERGE, "9", lambda x: t.Minimum(t.Maximum(0.0, x), 6.0), "relu6", **WIDE),
    fires(MERGE, "9", lambda x: t.Maximum(t.Minimum(x, 1.0), -1.0), "relu_n1_to_1", **WIDE),
    fires(MERGE, "9", lambda x: t.Relu(t.Minimum(x, 1.0)), "relu_0_to_1", **WIDE),
    fires(MERGE, "9", lambda x: t.Relu(t.Relu6(t.Maximum(x, -np.inf))), "relu6", **WIDE),
    stays(MERGE, "9", lambda x: t.Minimum(t.Relu(x), 5.0), **WIDE),
    stays(MERGE, "9", lambda x: t.Maximum(x, np.zeros((2, 9), "f4"))),
    stays(MERGE, "9xi32", lambda x: t.Maximum(x, 0)),
    fires(FUSE, "9", lambda x: t.Minimum(t.Add(x, x, RELU), 6.0), "add", **WIDE),
    fires(FUSE, "1x4x4x2", lambda x: t.Relu6(t.MaxPool2D(x, 2, 2)), "max_pool_2d"),
    fires(FUSE, "2x4", lambda x: t.ReluN1To1(t.FullyConnected(x, w(3, 4))), "fully_connected"),
    stays(FUSE, "9", lambda x: t.ReluN1To1(t.Add(x, x, RELU))),
    stays(FUSE, "9", lambda x: (y := t.Add(x, x), t.Relu(y))),
)
