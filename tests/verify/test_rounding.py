import tracemalloc

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Tensor, Value
from tensorkiln.text import parse
from tensorkiln.verify import reference as references
from tensorkiln.verify.reference import Reference
from tensorkiln.verify.rounding import FLOAT32_ROUNDING, jittered


def test_noise_is_of_the_size_of_rounding_and_takes_one_copy():
    x = np.random.default_rng(0).standard_normal((1000, 1000), np.float32).T
    x[0, :2] = np.inf, np.nan
    tracemalloc.start()
    (noisy,) = jittered(np.random.default_rng(0), tfl.Abs(Value(Tensor(x.shape, F32))), [x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes
    np.testing.assert_array_equal(noisy[0, :2], x[0, :2])
    shares = (noisy[1:].astype(float) / x[1:] - 1) / FLOAT32_ROUNDING
    assert abs(shares.mean()) < 0.02 and 0.55 < shares.std() < 0.62 and abs(shares).max() < 1.2


def test_a_sensitive_source_is_run_again_only_as_often_as_it_takes(monkeypatch):
    t = "tensor<64xf32>"
    reference = Reference(
        parse(
            f"""func.func @main(%x: {t}) -> {t} {{
              %c = arith.constant dense<1.0e4> : {t}
              %0 = "tfl.add"(%x, %c) : ({t}, {t}) -> {t}
              %y = "tfl.sub"(%0, %c) : ({t}, {t}) -> {t}
              return %y : {t}
            }}"""
        ),
        (),
    )
    noised = []
    monkeypatch.setattr(references, "jittered", lambda *x: noised.append(x[1]) or jittered(*x))
    first, second = (call.outputs for call in reference.calls)
    assert reference.mismatch([{name: y + 1e-3 for name, y in first.items()}, second]) is None
    assert sum(isinstance(op, tfl.Add) for op in noised) == 1
    assert reference.mismatch([{name: y + 0.1 for name, y in first.items()}, second]).call == 0
