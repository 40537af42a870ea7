"""Reports as lines for a terminal."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from tensorkiln.ir import format_shape
from tensorkiln.report import placement
from tensorkiln.report.layout import labelled, recipe_key, short_name, some_names, table

Facts = dict[str, Any]
LAYERS_SHOWN = TENSORS_SHOWN = 10


def conversion(report: Facts) -> list[str]:
    done = f"Wrote {report['output']}" if "output" in report else f"Converted {report['source']}"
    lines = [f"{done} in {report['seconds']:.2f} s"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    lines += labelled("size", _file(report))
    lines += _verification(report["verification"], bool(report["quantization"]))
    lines += _placement(report["placement"])
    lines += [line for note in report["notes"] for line in labelled("note", note)]
    evaluation = _evaluation(report.get("evaluation") or {})
    quantization = report["quantization"]
    return lines + (_quantization(quantization, evaluation) if quantization else evaluation)


def _placement(facts: Facts | None) -> list[str]:
    if facts is None:
        return []
    reasons = placement.off_device_lines(facts["ops"])
    lines = labelled("runs", placement.summary(facts))
    lines += [line for reason in reasons for line in labelled("", reason)]
    if arena := facts["arena_bytes"]:
        lines += labelled("arena", f"{arena:,} bytes for tensors, plus the runtime's own records")
    return lines + labelled("cost", placement.cost(facts))


def _quantization(facts: Facts, evaluation: list[str]) -> list[str]:
    how = [facts["mode"], _precisions(facts)]
    if used := facts.get("calibration"):
        steps = ", ".join(used["steps"]).replace("_", " ")
        how.append(f"{used['method']} on {used['samples']} samples" + (steps and f" ({steps})"))
    lines = labelled("quantized", "; ".join(how))
    inputs = used["inputs"] if used else {}
    for key, ranges in inputs.items():
        spans = ", ".join(f"{name} {low:.6g} to {high:.6g}" for name, (low, high) in ranges.items())
        lines += labelled("range", f"{key}: " * (len(inputs) > 1) + spans)
    by_reason: dict[str, list[Facts]] = {}
    for op in facts["left_in_float"]:
        by_reason.setdefault(op["reason"], []).append(op)
    for reason, ops in by_reason.items():
        kinds = ", ".join(dict.fromkeys(op["op"] for op in ops))
        names = some_names([op["name"] for op in ops])
        lines += labelled("in float", f"{kinds} at {names}: {reason}")
    rows = [
        (_figures(x)[-1], x["op"], recipe_key(x["name"])) for x in facts.get("worst_layers", ())
    ]
    lines += _measured(facts) + _divergence(facts.get("divergence")) + evaluation
    heads = "dB", "op", "layers that add the most noise, as a --recipe names them"
    lines += table(heads, rows, numbers=1)
    lines += _search(facts) if "search" in facts else []
    return lines + labelled("recipe", facts.get("recipe_file", ""))


def _divergence(facts: Facts | None) -> list[str]:
    if facts is None:
        return []
    figures = f"KL divergence {facts['kl']:.3g}, top-1 agreement {facts['agreement']:.1%}"
    return labelled("measured", f"{figures}, on {facts['tokens']} tokens of {facts['origin']} text")


def _precisions(facts: Facts) -> str:
    weights, counts = f"weights {_shares(facts['weights'])}", facts["multiply_adds"]
    return f"multiply-adds {_shares(counts)}; {weights}" if counts else weights


def _evaluation(facts: Facts) -> list[str]:
    if "score" not in facts:
        return _measured(facts)
    before = "" if facts["float_score"] is None else f" (float: {facts['float_score']:.2f})"
    score = f"{facts['metric']} {facts['score']:.2f}{before}, on {facts['samples']} samples"
    return _measured(facts) + labelled("accuracy", score)


def _measured(facts: Facts) -> list[str]:
    if not facts.get("outputs"):
        return []
    measured = facts["measured_on"]
    lines = labelled("measured", f"on {measured['samples']} {measured['origin']} samples")
    return lines + [line for x in facts["outputs"] for line in labelled("", _output_figures(x))]


def _output_figures(output: Facts) -> str:
    found = [] if output["agreement"] is None else [f"{output['agreement']:.1%} agreement"]
    if output["error"] == 0:
        found.append("exact")
    elif output["decibels"] is not None:
        about = " about the mean" * output["about_mean"]
        found.append(f"{output['decibels']:.1f} dB of signal to noise{about}")
    if (worst := output["worst_columns"]) and worst["decibels"] is not None:
        found.append(f"{worst['decibels']:.1f} dB in {worst['name']}")
    return f"{output['name']}: {', '.join(found) or 'no signal to compare with'}"


def _search(facts: Facts) -> list[str]:
    search = facts["search"]
    has_ram = any(x["ram_bytes"] for x in search["candidates"])
    digits = 4 if search["metric"] == "cosine" else 2
    rows = [
        (
            f"{x['bytes']:,}",
            *([f"{x['ram_bytes']:,}"] if has_ram else ()),
            "" if x["score"] is None else f"{x['score']:.{digits}f}",
            f"±{x['margin']:.{digits}f}" if "margin" in x else "",
            f"{x['milliseconds']:.3f}",
            _precisions(x) + "  <- chosen" * x.get("chosen", False),
        )
        for x in search["candidates"]
    ]
    time = "ms" if search["times"] == "measured" else "est. ms"
    heads = "bytes", *["RAM"] * has_ram, search["metric"], "margin", time, "precisions"
    used = f"{search['budget']}, on {search['samples']} samples"
    if confirming := search["confirmed_on"]:
        used += f": chosen on {search['samples'] - confirming}, and confirmed on {confirming}"
    if needed := search["samples_to_prove"]:
        used += f"; about {needed:,} would prove it"
    lines = [*table(heads, rows, numbers=len(heads) - 1), "", *labelled("budget", used)]
    if ratio := search["slower_than_float"]:
        advice = "; --prefer speed looks for a faster file" * (search["prefer"] == "size")
        remark = f"it is {ratio:.1f} times slower than float, as {search['times']}{advice}"
        lines += labelled("speed", remark)
    return lines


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
    is_file = report["source_format"] in ("TFLite", "LiteRT-LM") or "problem" in report
    lines = [f"{report['source']}: {report['source_format']}{'' if is_file else ', as converted'}"]
    lines += _interface(report["signatures"])
    lines += _ops(report)
    if "problem" in report:
        return [*lines, "", *report["problem"].splitlines()]
    lines += labelled("size", _file(report))
    lines += _container(report["container"]) if "container" in report else []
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


def _container(facts: Facts) -> list[str]:
    sections = "; ".join(f"{x['name']}, {x['bytes']:,} bytes" for x in facts["sections"])
    lines = labelled("sections", sections)
    lines += labelled("context", f"{facts['context']:,} tokens" if facts["context"] else "")
    lines += labelled("stops at", ", ".join(map(str, facts["stop_tokens"])))
    template = f"{len(facts['template']):,} characters, which --json shows"
    return lines + labelled("template", template if facts["template"] else "none")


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
            for place, (name, tensor) in enumerate(_abridged(signature[side])):
                lines += labelled("" if place else side, f"{name}: {tensor}")
    return lines


def _abridged(tensors: Facts) -> list[tuple[str, str]]:
    """Returns names and types, with one entry for many that differ only in a final number."""
    spelled = {name: _tensor(tensor) for name, tensor in tensors.items()}
    kin: dict[tuple[str, str], list[str]] = {}
    for name, type in spelled.items():
        kin.setdefault((name.rstrip("0123456789"), type), []).append(name)
    for (_, type), (first, *rest) in kin.items():
        if len(rest) >= TENSORS_SHOWN:
            spelled[first] = f"{type}, and {len(rest)} alike up to {rest[-1]}"
            spelled |= dict.fromkeys(rest, "")
    return [(name, type) for name, type in spelled.items() if type]


def _tensor(tensor: Facts) -> str:
    written = f"{tensor['dtype']} {format_shape(tensor['shape'])}"
    if isinstance(tensor.get("scale"), float):
        written += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
    return written


def _ops(report: Facts) -> list[str]:
    kinds = ", ".join(f"{count} {name}" for name, count in report["op_counts"].items())
    return labelled("ops", f"{report['ops']:,}" + (f": {kinds}" if kinds else ""))


def _file(report: Facts) -> str:
    release = report.get("min_runtime_version")
    return f"{report['bytes']:,} bytes" + (f"; needs runtime {release}" if release else "")
