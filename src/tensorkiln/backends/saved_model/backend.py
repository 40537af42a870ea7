"""`--to saved-model`: a folder that TensorFlow serves."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tensorkiln.backends.backend import Backend, Folder, Options, Output
from tensorkiln.backends.saved_model.cpu_kernels import fit_cpu_kernels
from tensorkiln.backends.saved_model.fused_kernels import fuse_kernels
from tensorkiln.backends.saved_model.optimize import optimize_tf
from tensorkiln.backends.saved_model.writer import (
    GRAPH_FILE,
    export_saved_model,
    refuse_unknown_ops,
)
from tensorkiln.dialects.nn import NnOp
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tensorflow import import_saved_model
from tensorkiln.ir import Module
from tensorkiln.quantize.options import QuantizationOptions
from tensorkiln.rewrite import ModulePass

if TYPE_CHECKING:
    from tensorkiln.quantize.quantizer import Quantizer


class SavedModel(Backend):
    def __init__(self, options: Options) -> None:
        # A server's device decides which of TensorFlow's kernels may be fused.
        named = (x for x in ("cpu", "gpu") if options.target in (x, [x], (x,)))
        self.device = next(named, None)
        super().__init__(options._replace(target=None) if self.device else options)

    def dialect(self, source: Module) -> Literal["tf"]:
        if foreign := source.dialects() & {"tfl", "stablehlo"}:
            raise ModelError(
                f"it holds {min(foreign)} ops, and a SavedModel is made only of TensorFlow's. "
                "Start from a SavedModel, GraphDef or Keras model, or choose another --to"
            )
        return "tf"

    def supports(self, op: NnOp) -> bool:
        return False

    def legalize(self, source: Module) -> list[ModulePass]:
        if self.is_quantizing:
            from tensorkiln.backends.saved_model.quantize import lifting

            return [refuse_unknown_ops, lifting.fake_quant_to_casts, lifting.prepare_lifting]
        fuse = partial(fuse_kernels, default_device=self.device or "cpu")
        return [refuse_unknown_ops, optimize_tf, fuse, fit_cpu_kernels]

    def export(self, module: Module) -> Output:
        content, counts = export_saved_model(module, strip=self.options.strip)
        return Output(module, Folder({GRAPH_FILE: content}), len(content), counts)

    def read_back(self, output: Output) -> Module:
        assert isinstance(output.content, Folder)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, GRAPH_FILE).write_bytes(output.content.files[GRAPH_FILE])
            return import_saved_model(Path(folder))

    def quantizer(self, module: Module, options: QuantizationOptions) -> Quantizer:
        from tensorkiln.backends.saved_model.quantize.quantizer import TfQuantizer

        return TfQuantizer(module.clone(), options)


BACKEND = SavedModel
