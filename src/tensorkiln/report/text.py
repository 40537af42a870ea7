"""Reports as lines for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tensorkiln.ir import spell_shape

Facts = dict[str, Any]
WIDTH = 100
LAYERS_SHOWN = 10


def conversion(report: Facts) -> list[str]:
    done = f"Wrote {report['output']}" if "output" in report else f"Converted {report['source']}"
    lines = [f"{done} in {report['seconds']:.2f} s"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    lines += _row("size", _file(report))
    lines += _verification(report["verification"])
    return lines + [line for note in report["notes"] for line in _row("note", note)]


def _verification(verdict: Facts | None) -> list[str]:
    if verdict is None:
        return _row("unverified", "verification was turned off")
    lines = []
    if verdict["error"] is not None:
        error = f"error {verdict['error']:.1e} of the largest output"
        lines += _row("verified", f"{error}, over {verdict['calls']} calls")
    lines += [line for remark in verdict["remarks"] for line in _row("", remark)]
    return lines + [line for gap in verdict["unchecked"] for line in _row("unverified", gap)]


def inspection(report: Facts) -> list[str]:
    is_file = report["source_format"] == "TFLite" or "problem" in report
    lines = [f"{report['source']}: {report['source_format']}{'' if is_file else ', as converted'}"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    if "problem" in report:
        return [*lines, "", *report["problem"].splitlines()]
    lines += _row("size", _file(report))
    lines += _row("weights", f"{report['weight_bytes']:,} bytes")
    lines += _row("arithmetic", f"{report['macs']:,} MACs")
    lines += _row("memory", f"{report['peak_activation_bytes']:,} bytes of activations at the peak")
    costliest = sorted(report["layers"], key=lambda layer: -layer["macs"])[:LAYERS_SHOWN]
    rows = [
        (
            f"{x['macs']:,}",
            f"{x['weight_bytes']:,}",
            x["op"],
            _tensor(x["outputs"][0]),
            _short(x["name"]),
        )
        for x in costliest
        if x["macs"]
    ]
    return lines + table(("MACs", "weights", "op", "result", "costliest layers"), rows, numbers=2)


def comparison(report: Facts) -> list[str]:
    lines = [f"{report['b']} against {report['a']}, on {report['samples']} samples"]
    heads = "error", "relative", "dB"
    rows = [(*_figures(output), output["name"]) for output in report["outputs"]]
    lines += table((*heads, "output"), rows, numbers=3)
    rows = [
        (*_figures(layer), f"{_short(layer['name'])} ({layer['op']})") for layer in report["layers"]
    ]
    lines += table((*heads, "layer"), rows, numbers=3)
    return [*lines, *report["notes"]]


def _short(name: str) -> str:
    """TFLiteConverter names a fused op by all its parts, joined with semicolons."""
    return name.partition(";")[0]


def _figures(entry: Facts) -> tuple[str, ...]:
    if entry["error"] is None:
        return "inf", "inf", "-inf"
    decibels = "-inf" if entry["decibels"] is None else f"{entry['decibels']:.1f}"
    exact = entry["error"] == 0
    return f"{entry['error']:.2e}", f"{entry['relative_error']:.2e}", "exact" if exact else decibels


def _interface(signatures: Facts) -> list[str]:
    lines = []
    for key, signature in signatures.items():
        if len(signatures) > 1:
            lines += _row("signature", key)
        for side in ("inputs", "outputs"):
            for place, (name, tensor) in enumerate(signature[side].items()):
                lines += _row("" if place else side, f"{name}: {_tensor(tensor)}")
    return lines


def _tensor(tensor: Facts) -> str:
    spelled = f"{tensor['dtype']} {spell_shape(tensor['shape'])}"
    if isinstance(tensor.get("scale"), float):
        spelled += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return spelled


def _ops(report: Facts) -> list[str]:
    kinds = ", ".join(f"{count} {name}" for name, count in report["op_counts"].items())
    return _row("ops", f"{report['ops']:,}" + (f": {kinds}" if kinds else ""))


def _file(report: Facts) -> str:
    release = report.get("min_runtime_version")
    return f"{report['bytes']:,} bytes" + (f"; needs runtime {release}" if release else "")


def _row(label: str, value: str) -> list[str]:
    head = f"  {label:<12}"
    return textwrap.wrap(
        value, WIDTH, initial_indent=head, subsequent_indent=" " * len(head), break_long_words=False
    )


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], numbers: int) -> list[str]:
    """After a blank line. The first `numbers` columns are set to the right."""
    rows = [heads, *rows]
    if len(rows) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [""]
    for row in rows:
        cells = (
            cell.rjust(width) if place < numbers else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths))
        )
        lines.append("  " + "  ".join(cells).rstrip())
    return lines
