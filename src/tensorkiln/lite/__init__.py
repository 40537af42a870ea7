"""`from tensorkiln import lite` stands in for `tf.lite` in existing scripts.

converter   TFLiteConverter: its constructors, and the call of `convert`
sources     each constructor's model, with inputs and outputs in TensorFlow's order
settings    what a converter's attributes ask for
"""

from __future__ import annotations

from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from tensorkiln.lite.converter import TFLiteConverter
from tensorkiln.lite.settings import OpsSet, Optimize, RepresentativeDataset, TargetSpec

__all__ = [
    "Interpreter",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "experimental",
]


class _Experimental:
    load_delegate = staticmethod(load_delegate)
    OpResolverType = OpResolverType

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"lite.experimental has no {name}; tensorkiln.inspect stands in for Analyzer, "
            "and tensorkiln.compare for QuantizationDebugger"
        )


experimental = _Experimental()
