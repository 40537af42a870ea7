import numpy as np

from support.rules import family_test, fires, stays, t, w
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8, Quantized, const
from tensorkiln.transforms.optimize import trained


def weights(*shape, axis, zero_point=0):
    scales = np.arange(1, 1 + shape[axis]) / 128
    element = Quantized(I8, scales, zero_point, axis=axis, limits=(-127, 127))
    return t.Dequantize(tfl.Quantize.to(const(w(*shape)), element).result)


PAIR = "quantize dequantize"

# fmt: off
test = family_test(
    trained,
    fires("fold_trained_layout", "3x2",
          lambda x: t.Add(x, t.Transpose(weights(2, 3, axis=1), [1, 0])), f"{PAIR} add",
          on_litert=False),
    stays("fold_trained_layout", "2x2",
          lambda x: t.Add(x, t.Reshape(weights(4, axis=0), [2, 2]))),
    fires("fold_arithmetic_after_layer", "2x3",
          lambda x: t.Mul(t.FullyConnected(x, weights(4, 3, axis=0)), w(4)),
          f"{PAIR} fully_connected", on_litert=False),
    stays("fold_arithmetic_after_layer", "2x3",
          lambda x: t.Mul(t.FullyConnected(x, weights(4, 3, axis=0, zero_point=3)), w(4))),
)
# fmt: on
