"""`--to saved-model`: a folder that TensorFlow serves."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensorkiln import pipeline
from tensorkiln.api.outputs import Folder, Job, Output
from tensorkiln.api.outputs.evaluated import EvaluatedFormat
from tensorkiln.backends.saved_model.writer import (
    GRAPH_FILE,
    export_saved_model,
    refuse_unknown_ops,
)
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.frontends.tensorflow import import_saved_model
from tensorkiln.ir import Module
from tensorkiln.quantize.options import OP_SETS
from tensorkiln.rewrite import Step

if TYPE_CHECKING:
    from tensorkiln.quantize.lifting.quantizer import SpotQuantizer


def produce(job: Job) -> Output:
    if job.allow_custom_ops:
        raise UsageError("--allow-custom-ops is not for a SavedModel, which keeps the ops it can")
    return _SavedModel(job).produce()


class _SavedModel(EvaluatedFormat):
    def steps(self, module: Module) -> Sequence[Step]:
        if foreign := module.dialects() & {"tfl", "stablehlo"}:
            raise ModelError(
                f"it holds {min(foreign)} ops, and a SavedModel is made only of TensorFlow's. "
                "Start from a SavedModel, GraphDef or Keras model, or choose another --to"
            )
        steps = [*pipeline.steps_to_tf(module, self.job.user_rules), refuse_unknown_ops]
        if self.is_quantizing:
            from tensorkiln.backends.saved_model.quantize.lifting import (
                fake_quant_to_casts,
                prepare_lifting,
            )

            return [*steps, fake_quant_to_casts, prepare_lifting]
        return [*steps, *pipeline.optimize_tf(self.job.device)]

    def quantizer(self, module: Module) -> SpotQuantizer:
        from tensorkiln.backends.saved_model.quantize.quantizer import TfQuantizer

        return TfQuantizer(module, self.job.quantizing.get("op_set") or OP_SETS[0])

    def export(self, module: Module) -> Output:
        content, counts = export_saved_model(module, strip=self.job.strip)
        return Output(module, Folder({GRAPH_FILE: content}), len(content), counts)

    def read_back(self, output: Output) -> Module:
        assert isinstance(output.content, Folder)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, GRAPH_FILE).write_bytes(output.content.files[GRAPH_FILE])
            return import_saved_model(Path(folder))
