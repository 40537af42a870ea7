"""TensorFlow ops that are kept for a kernel of the application's."""

from __future__ import annotations

from tensorkiln.dialects.tfl.foreign import Custom, Foreign
from tensorkiln.dialects.tfl.traits import ANY_SCALE
from tensorkiln.ir import Region

QUANT_TRAIT, FULLY_QUANTIZABLE = "_tfl_quant_trait", "fully_quantizable"


class CustomTf(Foreign, name="tfl.custom_tf", builtin=""):
    """Wraps one tf op, and has its attributes. It becomes a `Custom` before it is written."""

    body: Region
    is_isolated = True


class QuantizableCustom(Custom, quant=ANY_SCALE):
    """Its author vouches, by `_tfl_quant_trait`, that its kernel takes quantized tensors."""
