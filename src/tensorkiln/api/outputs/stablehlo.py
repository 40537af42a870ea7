"""`--to stablehlo`: text or portable bytecode that XLA compiles."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorkiln import pipeline
from tensorkiln.api.outputs import Folder, Job, Output
from tensorkiln.api.outputs.evaluated import EvaluatedFormat
from tensorkiln.backends.stablehlo.writer import export_text, name_entries, notes_on, to_bytecode
from tensorkiln.errors import UsageError
from tensorkiln.frontends.stablehlo.reader import read_bytecode
from tensorkiln.ir import Module
from tensorkiln.report.facts import op_counts
from tensorkiln.rewrite import Step
from tensorkiln.text import parse

if TYPE_CHECKING:
    from tensorkiln.quantize.lifting.quantizer import SpotQuantizer

_ORIGIN = "the converted model"


def produce(job: Job) -> Output:
    if job.allow_custom_ops:
        raise UsageError(f"--allow-custom-ops is not for --to {job.to}")
    return _StableHlo(job).produce()


class _StableHlo(EvaluatedFormat):
    @property
    def is_bytecode(self) -> bool:
        return self.job.to == "stablehlo-bytecode"

    def steps(self, module: Module) -> Sequence[Step]:
        return pipeline.steps_to_stablehlo(module, self.job.user_rules, self.is_quantizing)

    def quantizer(self, module: Module) -> SpotQuantizer:
        from tensorkiln.backends.stablehlo.quantize.quantizer import HloQuantizer

        return HloQuantizer(module)

    def export(self, module: Module) -> Output:
        name_entries(module)
        content = export_text(module, strip=self.job.strip)
        content = to_bytecode(content) if self.is_bytecode else content
        facts = len(content), op_counts(module), notes_on(module)
        return Output(module, lambda out: out.write(content), *facts)

    def read_back(self, output: Output) -> Module:
        assert not isinstance(output.content, Folder)
        output.content(written := io.BytesIO())
        if self.is_bytecode:
            return read_bytecode(written.getvalue(), _ORIGIN)
        return parse(written.getvalue().decode(), _ORIGIN)
