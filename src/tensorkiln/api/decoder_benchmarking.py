"""`bench` of a .litertlm file: how many tokens each engine prefills and decodes in a second."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from tensorkiln.api.benchmarking import start_engines
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.errors import reports_bugs
from tensorkiln.formats.litertlm import Container
from tensorkiln.report import Report, timing
from tensorkiln.runtime.chat.engines import Engine

PREFILLED, DECODED = 128, 64  # Or a half and a quarter of a shorter context.
ROUNDS = 3  # The engines take turns, and the fastest round counts.


@reports_bugs
def bench_decoder(path: Path, names: Sequence[str], threads: int) -> Report:
    """Times `names`; by default native and litert, of which one that cannot run says why."""
    file = Container(path)
    engines, start_ups, problems = start_engines(names, lambda x: decoder_engine(file, x, threads))
    context = next(iter(engines.values())).context
    counts = min(PREFILLED, context // 2), min(DECODED, context // 4)
    rounds = [{name: _rates(x, *counts) for name, x in engines.items()} for _ in range(ROUNDS)]
    figures = {
        name: {
            "prefill_rate": max(each[name][0] for each in rounds),
            "decode_rate": max(each[name][1] for each in rounds),
            "start_up_ms": start_ups[name],
        }
        for name in engines
    }
    facts = {"source": path.name, "threads": threads, "prefilled": counts[0], "decoded": counts[1]}
    return Report({**facts, "engines": figures, "problems": problems}, timing.decoder_bench)


def _rates(engine: Engine, prefilled: int, decoded: int) -> tuple[float, float]:
    started, token = time.perf_counter(), 0
    engine.prefill([token] * prefilled, 0)
    filled = time.perf_counter()
    for position in range(prefilled, prefilled + decoded):
        token = int(engine.decode(token, position).argmax())
    return prefilled / (filled - started), decoded / (time.perf_counter() - filled)
