"""The report of `bench`, as lines for a terminal."""

from __future__ import annotations

from collections import Counter

from tensorkiln.ir import format_shape
from tensorkiln.report.layout import labelled, short_name, table
from tensorkiln.report.text import Facts

KERNELS_SHOWN = 20
_FIGURES = "p50", "p90", "p99", "min", "start_up"


def bench(report: Facts) -> list[str]:
    shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in report["inputs"].items())
    threads = f"{report['threads']} thread{'s' * (report['threads'] > 1)}"
    lines = [f"{report['source']}: {shapes or 'no input'}, on {threads}"]
    rows = [
        (*(f"{engine[f'{x}_ms']:.3f}" for x in _FIGURES), f"{engine['calls']:,}", name)
        for name, engine in report["engines"].items()
    ]
    heads = (*(f"{x.replace('_', '-')} ms" for x in _FIGURES), "calls", "engine")
    lines += table(heads, rows, numbers=len(heads) - 1)
    for name, problem in report["problems"].items():
        lines += ["", *labelled(name, f"did not run: {problem}")]
    return lines + (_profile(report["profile"]) if report["profile"] else [])


def _profile(kernels: list[Facts]) -> list[str]:
    total = sum(x["ms"] for x in kernels) or 1
    rows = [
        (
            f"{x['ms']:.3f}",
            f"{x['ms'] / total:.1%}",
            "NumPy" if x["fallback"] else "native",
            " + ".join(dict.fromkeys(x["ops"])) + f" ×{x['runs']:g}" * (x["runs"] != 1),
            short_name(x["name"]),
        )
        for x in sorted(kernels, key=lambda x: -x["ms"])[:KERNELS_SHOWN]
    ]
    lines = table(("ms", "share", "runs on", "ops", "name"), rows, numbers=2)
    if len(kernels) > len(rows):
        lines.append(f"  and {len(kernels) - len(rows)} faster kernels, which --json lists")
    fallen = [x for x in kernels if x["fallback"]]
    counts = Counter(x["ops"][0] for x in fallen).most_common()
    listed = ", ".join(f"{count} {name}" for name, count in counts)
    share = f" ({sum(x['ms'] for x in fallen) / total:.0%} of the time)"
    return [*lines, "", *labelled("fell back", listed + share if fallen else "nothing")]
