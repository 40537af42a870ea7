"""Gathers what a report's HTML page shows. Nothing is run or imported until it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import Module
from tensorkiln.report import Report
from tensorkiln.runtime.values import Arrays

if TYPE_CHECKING:
    from tensorkiln.backends.tflite.layers import LayerComparison


class Page(NamedTuple):
    """One signature of `module`, with each layer's error.

    That is as `compared` found it, or against `plain`, which `module` was quantized from, or else
    against the ops' NumPy semantics.
    """

    command: str
    module: Module
    key: str | None = None
    samples: Sequence[Arrays] = ()
    plain: Module | None = None
    compared: LayerComparison | None = None

    def html(self, report: Report) -> str:
        from tensorkiln.backends.tflite.layers import LayerComparison
        from tensorkiln.report import graph, page

        module, compared = self.module, self.compared
        key = self.key or signatures(module)[0].key
        inputs = self.samples or _seeded(module, key)
        reference = "the first model" if compared else "the ops' NumPy semantics"
        if self.plain is not None:
            compared, reference = LayerComparison(self.plain, key, module, key), "the float model"
            for sample in inputs:
                compared.add(sample, sample)
        figures = graph.measured(module, key, inputs, compared) if inputs else {}
        used = f"{len(inputs)} {'samples' if self.samples else 'seeded inputs'}"
        context = {"command": self.command, "reference": reference, "inputs_used": used}
        rows = graph.graph_facts(module, key, figures, report.get("placement"))
        return page.render(str(report), report | context, rows)


def _seeded(module: Module, key: str) -> list[Arrays]:
    from tensorkiln.backends.tflite.writer import export_tflite
    from tensorkiln.runtime.litert import LiteRT
    from tensorkiln.verify.reference import Reference

    try:
        content = export_tflite(module).to_bytes()
    except ModelError:
        return []
    return Reference(module, (), lambda: LiteRT(content)).inputs_by_key().get(key, [])[:2]
