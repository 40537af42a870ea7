"""Gathers what a report's HTML page shows. Nothing is run or imported until it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensorkiln.dialects.func import signatures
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
    measures: bool = True  # Keeping every layer's values is beyond a language model.

    def html(self, report: Report) -> str:
        from tensorkiln.report import graph, page

        module, compared = self.module, self.compared
        key = self.key or signatures(module)[0].key
        inputs, figures = self.samples, {}
        reference = "the first model" if compared else "the ops' NumPy semantics"
        if self.plain is not None:
            reference = "the float model"
        if self.measures and "tfl" in module.dialects():  # Only builtins run layer by layer.
            from tensorkiln.backends.tflite.figures import measured, seeded_inputs
            from tensorkiln.backends.tflite.layers import LayerComparison

            inputs = inputs or seeded_inputs(module, key)
            if self.plain is not None:
                compared = LayerComparison(self.plain, key, module, key)
                for sample in inputs:
                    compared.add(sample, sample)
            figures = measured(module, key, inputs, compared) if inputs else {}
        used = f"{len(inputs)} {'samples' if self.samples else 'seeded inputs'}"
        context = {"command": self.command, "reference": reference, "inputs_used": used}
        rows = graph.graph_facts(module, key, figures, report.get("placement"))
        return page.render(str(report), report | context, rows)
