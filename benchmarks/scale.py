"""How conversion grows: time from 2,000 to 20,000 ops, planning, and memory for 2.5 GB."""

import time
from collections import Counter

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from harness import TENSORKILN, WORK, fastest, generated, measure, print_table, processor

from tensorkiln.api.scopes import collector_paused
from tensorkiln.api.source import Source
from tensorkiln.backends.tflite.devices.placement import place
from tensorkiln.backends.tflite.targeting import Targeting

OUT = WORK / "scale.tflite"


def many_ops() -> None:
    rows = []
    for ops in (2_000, 5_000, 10_000, 20_000):
        convert = TENSORKILN, "convert", generated(f"chain-{ops}") / "model.pb", "-o", OUT
        quick, verified = fastest(2, (*convert, "--no-verify"), convert)
        each = f"{quick.seconds / ops * 1e6:.0f} µs"
        rows.append((f"{ops:,}", f"{quick.seconds:.2f} s", each, f"{verified.seconds:.2f} s"))
    print_table(("Ops", "--no-verify", "for each op", "verified"), rows)


def planning() -> None:
    """For a device that lacks one op in three, so that the plan has thousands of parts."""
    target = WORK / "no-tanh.toml"
    target.write_text('version = 1\nextends = "gpu"\n[ops]\nTANH = false\n')
    source = Source(generated("chain-33335") / "model.pb")
    targeting = Targeting(f"{target},cpu", source.module, None)
    module = source.lowered()
    with collector_paused():
        started = time.perf_counter()
        counts = Counter(each.target.name for each in place(module, targeting.targets))
    print(
        f"{counts.total():,} ops planned in {time.perf_counter() - started:.1f} s: {dict(counts)}\n"
    )


def many_weights() -> None:
    folder = generated("dense-2.5GB")
    run = measure(TENSORKILN, "convert", folder / "saved_model", "-o", OUT, "--no-verify")
    right = np.load(folder / "answer.npy")
    got = Interpreter(str(OUT)).get_signature_runner()(x=np.ones_like(right))["y"]
    print(
        f"{OUT.stat().st_size / 2**30:.2f} GiB written in {run.seconds:.1f} s with "
        f"{run.anonymous_mb:.0f} MB of anonymous memory; on LiteRT it is off by "
        f"{np.abs(got - right).max() / np.abs(right).max():.1e} of TensorFlow's largest output"
    )
    OUT.unlink()


if __name__ == "__main__":
    print(f"{processor()}\n")
    many_ops()
    planning()
    many_weights()
