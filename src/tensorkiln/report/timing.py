"""The report of `bench`, as lines for a terminal."""

from __future__ import annotations

from collections import Counter, defaultdict

from tensorkiln.ir import format_shape
from tensorkiln.report.layout import labelled, short_name, table
from tensorkiln.report.text import Facts

KERNELS_SHOWN = 20
_FIGURES = "p50", "p90", "p99", "min", "start_up"


def bench(report: Facts) -> list[str]:
    shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in report["inputs"].items())
    lines = [f"{report['source']}: {shapes or 'no input'}, on {_threads(report)}"]
    rows = [
        (*(f"{engine[f'{x}_ms']:.3f}" for x in _FIGURES), f"{engine['calls']:,}", name)
        for name, engine in report["engines"].items()
    ]
    heads = (*(f"{x.replace('_', '-')} ms" for x in _FIGURES), "calls", "engine")
    lines += table(heads, rows, numbers=len(heads) - 1)
    return lines + _problems(report) + (_profile(report["profile"]) if report["profile"] else [])


def decoder_bench(report: Facts) -> list[str]:
    work = f"{report['prefilled']} tokens prefilled and {report['decoded']} decoded"
    rows = [
        (*(f"{engine[x]:,.1f}" for x in ("prefill_rate", "decode_rate", "start_up_ms")), name)
        for name, engine in report["engines"].items()
    ]
    heads = "prefill tokens/s", "decode tokens/s", "start-up ms", "engine"
    lines = [f"{report['source']}: {work}, on {_threads(report)}", *table(heads, rows, numbers=3)]
    return lines + _problems(report)


def _threads(report: Facts) -> str:
    return f"{report['threads']} thread{'s' * (report['threads'] > 1)}"


def _problems(report: Facts) -> list[str]:
    reasons = (labelled(name, f"did not run: {x}") for name, x in report["problems"].items())
    return [line for reason in reasons for line in ("", *reason)]


def _ops_of(kernel: Facts) -> str:
    """Returns the fused ops, or the name of the nn op that they make up."""
    ops = dict.fromkeys(kernel["ops"])
    return " + ".join(ops if kernel["kind"] in ops else [kernel["kind"]])


def _profile(kernels: list[Facts]) -> list[str]:
    total = sum(x["ms"] for x in kernels) or 1
    rows = [
        (
            f"{x['ms']:.3f}",
            f"{x['ms'] / total:.1%}",
            "NumPy" if x["fallback"] else "native",
            _ops_of(x) + f" ×{x['runs']:g}" * (x["runs"] != 1),
            short_name(x["name"]),
        )
        for x in sorted(kernels, key=lambda x: -x["ms"])[:KERNELS_SHOWN]
    ]
    lines = table(("ms", "share", "runs on", "ops", "name"), rows, numbers=2)
    if len(kernels) > len(rows):
        lines.append(f"  and {len(kernels) - len(rows)} faster kernels, which --json lists")
    kinds: dict[str, float] = defaultdict(float)
    for kernel in kernels:
        kinds[kernel["kind"]] += kernel["ms"]
    by_time = sorted(kinds.items(), key=lambda item: -item[1])
    totals = [(f"{ms:.3f}", f"{ms / total:.1%}", kind) for kind, ms in by_time]
    lines += table(("ms", "share", "kind, with what is fused into it"), totals, numbers=2)
    fallen = [x for x in kernels if x["fallback"]]
    counts = Counter(x["ops"][0] for x in fallen).most_common()
    listed = ", ".join(f"{count} {name}" for name, count in counts)
    share = f" ({sum(x['ms'] for x in fallen) / total:.0%} of the time)"
    return [*lines, "", *labelled("fell back", listed + share if fallen else "nothing")]
