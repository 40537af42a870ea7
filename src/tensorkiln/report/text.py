"""Reports as lines for a terminal."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from tensorkiln.ir import spell_shape
from tensorkiln.report import placement
from tensorkiln.report.layout import labelled, short_name, some_names, table

Facts = dict[str, Any]
LAYERS_SHOWN = 10


def conversion(report: Facts) -> list[str]:
    done = f"Wrote {report['output']}" if "output" in report else f"Converted {report['source']}"
    lines = [f"{done} in {report['seconds']:.2f} s"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    lines += labelled("size", _file(report))
    lines += _verification(report["verification"], bool(report["quantization"]))
    lines += _placement(report["placement"])
    lines += [line for note in report["notes"] for line in labelled("note", note)]
    return lines + (_quantization(report["quantization"]) if report["quantization"] else [])


def _placement(facts: Facts | None) -> list[str]:
    if facts is None:
        return []
    reasons = placement.off_device_lines(facts["ops"])
    lines = labelled("runs", placement.summary(facts))
    lines += [line for reason in reasons for line in labelled("", reason)]
    if arena := facts["arena_bytes"]:
        lines += labelled("arena", f"{arena:,} bytes for tensors, plus the runtime's own records")
    return lines + labelled("cost", placement.cost(facts))


def _quantization(facts: Facts) -> list[str]:
    how = [facts["mode"], f"weights {_shares(facts['weights'])}"]
    if used := facts.get("calibration"):
        steps = ", ".join(used["steps"]).replace("_", " ")
        how.append(f"{used['method']} on {used['samples']} samples" + (steps and f" ({steps})"))
    lines = labelled("quantized", "; ".join(how))
    by_reason: dict[str, list[Facts]] = {}
    for op in facts["left_in_float"]:
        by_reason.setdefault(op["reason"], []).append(op)
    for reason, ops in by_reason.items():
        kinds = ", ".join(dict.fromkeys(op["op"] for op in ops))
        names = some_names([op["name"] for op in ops])
        lines += labelled("in float", f"{kinds} at {names}: {reason}")
    if measured := facts.get("measured_on"):
        kind = "seeded" if measured["seeded"] else "calibration"
        noises = ", ".join(f"{x['name']}: {_figures(x)[-1]}" for x in facts["outputs"])
        lines += labelled(
            "dB", f"{noises} (signal to noise, on {measured['samples']} {kind} samples)"
        )
        rows = [
            (_figures(x)[-1], f"{short_name(x['name'])} ({x['op']})") for x in facts["worst_layers"]
        ]
        lines += table(("dB", "layers that add the most noise"), rows, numbers=1)
    return lines + (_search(facts) if "search" in facts else [])


def _search(facts: Facts) -> list[str]:
    search = facts["search"]
    rows = [
        (
            f"{x['bytes']:,}",
            "" if x["score"] is None else f"{x['score']:.2f}",
            f"±{x['margin']:.2f}" if "margin" in x else "",
            f"{x['milliseconds']:.3f}",
            _shares(x["weights"]) + "  <- chosen" * x.get("chosen", False),
        )
        for x in search["candidates"]
    ]
    lines = [*table(("bytes", search["metric"], "margin", "ms", "weights"), rows, numbers=4), ""]
    lines += labelled("budget", f"{search['budget']}, on {search['samples']} samples")
    return lines + labelled("recipe", facts.get("recipe_file", ""))


def _shares(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    return ", ".join(f"{count / total:.0%} {name}" for name, count in counts.items()) or "none"


def _verification(verdict: Facts | None, is_quantized: bool) -> list[str]:
    if verdict is None:
        return labelled("unverified", "verification was turned off")
    lines = []
    if verdict["error"] is not None:
        error = f"error {verdict['error']:.1e} of the largest output"
        when = ", before quantizing" if is_quantized else ""
        lines += labelled("verified", f"{error}, over {verdict['calls']} calls{when}")
    lines += [line for remark in verdict["remarks"] for line in labelled("", remark)]
    return lines + [line for gap in verdict["unchecked"] for line in labelled("unverified", gap)]


def inspection(report: Facts) -> list[str]:
    is_file = report["source_format"] == "TFLite" or "problem" in report
    lines = [f"{report['source']}: {report['source_format']}{'' if is_file else ', as converted'}"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    if "problem" in report:
        return [*lines, "", *report["problem"].splitlines()]
    lines += labelled("size", _file(report))
    lines += labelled("weights", f"{report['weight_bytes']:,} bytes")
    lines += labelled("arithmetic", f"{report['macs']:,} MACs")
    lines += labelled(
        "memory", f"{report['peak_activation_bytes']:,} bytes of activations at the peak"
    )
    lines += [line for note in report.get("notes", ()) for line in labelled("note", note)]
    if facts := report.get("placement"):
        ops = [
            (x["device"] or "nowhere", x["op"], short_name(x["name"]), x["cause"] or "")
            for x in facts["ops"]
        ]
        heads = "device", "op", "name", f"why not on {facts['targets'][0]}"
        return lines + _placement(facts) + table(heads, ops, numbers=0)
    costliest = sorted(report["layers"], key=lambda layer: -layer["macs"])[:LAYERS_SHOWN]
    rows = [
        (
            f"{x['macs']:,}",
            f"{x['weight_bytes']:,}",
            x["op"],
            _tensor(x["outputs"][0]),
            short_name(x["name"]),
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
        (*_figures(layer), f"{short_name(layer['name'])} ({layer['op']})")
        for layer in report["layers"]
    ]
    lines += table((*heads, "layer"), rows, numbers=3)
    return [*lines, *report["notes"]]


def _figures(entry: Facts) -> tuple[str, ...]:
    if entry["error"] is None:
        return "inf", "inf", "-inf"
    decibels = "-inf" if entry["decibels"] is None else f"{entry['decibels']:.1f}"
    exact = entry["error"] == 0
    return f"{entry['error']:.2e}", f"{entry['relative_error']:.2e}", "exact" if exact else decibels


def _interface(signatures: Facts) -> list[str]:
    lines = []
    for signature, alike in groupby(signatures, signatures.__getitem__):
        if len(signatures) > 1:
            lines += labelled("signature", ", ".join(alike))
        for side in ("inputs", "outputs"):
            for place, (name, tensor) in enumerate(signature[side].items()):
                lines += labelled("" if place else side, f"{name}: {_tensor(tensor)}")
    return lines


def _tensor(tensor: Facts) -> str:
    spelled = f"{tensor['dtype']} {spell_shape(tensor['shape'])}"
    if isinstance(tensor.get("scale"), float):
        spelled += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return spelled


def _ops(report: Facts) -> list[str]:
    kinds = ", ".join(f"{count} {name}" for name, count in report["op_counts"].items())
    return labelled("ops", f"{report['ops']:,}" + (f": {kinds}" if kinds else ""))


def _file(report: Facts) -> str:
    release = report.get("min_runtime_version")
    return f"{report['bytes']:,} bytes" + (f"; needs runtime {release}" if release else "")
