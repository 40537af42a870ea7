"""Usage: device_costs.py cpu|ethos-u   Fit a profile's [costs] to single ops of many sizes.

cpu is timed on LiteRT with one thread. ethos-u takes Vela's cycle estimates, at 500 MHz.
"""

import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from harness import HERE, processor
from scipy.optimize import nnls

from tensorkiln.backends.tflite.devices.costs import counts
from tensorkiln.backends.tflite.devices.target import Rates
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import Op

sys.path.append(str(HERE.parent / "tests"))
from support.devices import with_vela
from support.tfl_cases import ELEMENTS, RELU, SAME, Graph, ints
from support.tflite_files import interpreter

MEGAHERTZ = 500
SIZES = list(itertools.product((4, 14, 40), (8, 32, 96)))  # A side, and the channels.


def conv(g: Graph, n: int, c: int, k: int) -> Op:
    return tfl.Conv2D(g(1, n, n, c), g.weights(c, k, k, c), g.bias(c), RELU, SAME)


KINDS: dict[str, list[Callable[[Graph, int, int], Op]]] = {
    "default": [
        lambda g, n, c: tfl.Add(g(1, n, n, c), g(1, n, n, c)),
        lambda g, n, c: tfl.Mul(g(1, n, n, c), g(c)),
        lambda g, n, c: tfl.Logistic(g(1, n, n, c)),
        lambda g, n, c: tfl.Concatenation([g(1, n, n, c), g(1, n, n, c)], 3),
    ],
    "CONV_2D": [lambda g, n, c: conv(g, n, c, 1), lambda g, n, c: conv(g, n, c, 3)],
    "DEPTHWISE_CONV_2D": [
        lambda g, n, c: tfl.DepthwiseConv2D(
            g(1, n, n, c), g.weights(1, 3, 3, c), g.bias(c), RELU, SAME
        )
    ],
    "FULLY_CONNECTED": [
        lambda g, n, c: tfl.FullyConnected(g(n, 4 * c), g.weights(c, 4 * c), g.bias(c))
    ],
    "TRANSPOSE_CONV": [
        lambda g, n, c: tfl.TransposeConv(
            ints(1, 2 * n, 2 * n, 8), g.weights(8, 3, 3, c), g(1, n, n, c), None, RELU, SAME, 2, 2
        )
    ],
    "BATCH_MATMUL": [lambda g, n, c: tfl.BatchMatMul(g(2, n, c), g(2, c, n))],
    "AVERAGE_POOL_2D": [lambda g, n, c: tfl.AveragePool2D(g(1, n, n, c), 2, 2, 2, 2)],
    "MAX_POOL_2D": [lambda g, n, c: tfl.MaxPool2D(g(1, n, n, c), 2, 2, 2, 2)],
    "MEAN": [lambda g, n, c: tfl.Mean(g(1, n, n, c), ints(1, 2))],
    "SOFTMAX": [lambda g, n, c: tfl.Softmax(g(n, c))],
    "TRANSPOSE": [lambda g, n, c: tfl.Transpose(g(1, n, n, c), ints(0, 3, 1, 2))],
}


def on_litert(data: bytes) -> float:
    model = interpreter(data, xnnpack=True)
    model.allocate_tensors()
    for each in model.get_input_details():
        model.set_tensor(each["index"], np.ones(each["shape"], each["dtype"]))

    def timed(calls: int = 5) -> float:
        started = time.thread_time()
        for _ in range(calls):
            model.invoke()
        return 1e6 * (time.thread_time() - started) / calls

    return min(timed() for _ in range(8))


def on_ethos_u(data: bytes) -> float:
    return with_vela(data).cycles / MEGAHERTZ


def samples(kind: str, element: str, measure: Callable[[bytes], float]) -> Iterator[list[float]]:
    for build, size in itertools.product(KINDS[kind], SIZES):
        g = Graph(ELEMENTS[element])
        g.finish(build(g, *size))
        yield [*counts(g.op), measure(export_tflite(g.module).to_bytes())]


def main() -> None:
    is_cpu = sys.argv[1] == "cpu"
    element, measure = ("f32", on_litert) if is_cpu else ("qi8", on_ethos_u)
    errors = []
    for kind in KINDS:
        table = np.array([*samples(kind, element, measure)])
        shares = table[:, :-1] / table[:, -1:]  # So that the error is relative.
        rates = nnls(shares / shares.max(0).clip(1e-9), np.ones(len(table)))[0]
        rates /= shares.max(0).clip(1e-9)
        errors += [*np.abs(shares @ rates - 1)]
        terms = (f"{name} = {rate:.3g}" for name, rate in zip(Rates._fields, rates) if rate)
        print(f"{'ops.' * (kind != 'default')}{kind} = {{ {', '.join(terms)} }}")
    if is_cpu:
        narrow, wide = (np.array([*samples("CONV_2D", x, measure)])[:, -1] for x in ("qi8", "f32"))
        print(f"quantized = {narrow.sum() / wide.sum():.2g}")
    chip = processor().rpartition(",")[0]
    source = f"LiteRT on one core of {chip}" if is_cpu else "Vela's cycles for a U55-128"
    print(f'measured = "{source}; median error {np.median(errors):.0%}"')


if __name__ == "__main__":
    main()
