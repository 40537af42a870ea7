"""Gathers what a report's HTML page shows. This is imported only when a page is asked for."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.ir import Module
from tensorkiln.report import Report, graph, page
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.layers import LayerComparison
from tensorkiln.verify.reference import Reference


def html(
    report: Report,
    command: str,
    module: Module,
    *,
    key: str | None = None,
    samples: Sequence[Arrays] = (),
    plain: Module | None = None,
    compared: LayerComparison | None = None,
) -> str:
    """Draws one signature of `module`, with each layer's error.

    That is as `compared` found it, or against `plain`, which `module` was quantized from, or else
    against the ops' NumPy semantics.
    """
    key = key or signatures(module)[0].key
    inputs = samples or _seeded(module, key)
    reference = "the first model" if compared else "the ops' NumPy semantics"
    if plain is not None:
        compared, reference = LayerComparison(plain, key, module, key), "the float model"
        for sample in inputs:
            compared.add(sample, sample)
    figures = graph.measured(module, key, inputs, compared) if inputs else {}
    used = f"{len(inputs)} {'samples' if samples else 'seeded inputs'}"
    context = {"command": command, "reference": reference, "inputs_used": used}
    rows = graph.graph_facts(module, key, figures, report.get("placement"))
    return page.render(str(report), report | context, rows)


def _seeded(module: Module, key: str) -> list[Arrays]:
    try:
        content = export_tflite(module).to_bytes()
    except ModelError:
        return []
    calls = Reference(module, (), lambda: LiteRT(content)).calls
    return [call.inputs for call in calls if call.key == key][:2]
