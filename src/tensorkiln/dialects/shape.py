"""The one op of MLIR's shape dialect that TensorFlow leaves in dynamic StableHLO."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.ir import INDEX, Element


class ShapeOf(common.ShapeOf, name="shape.shape_of"):
    def result_element(self) -> Element:
        return INDEX
