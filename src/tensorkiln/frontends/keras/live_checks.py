"""Finds what a live model computes but its file would not say."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError


def check_activations(model: Any) -> None:
    """Refuses a function that is saved by its name alone, if Keras's own of that name differs.

    Before 3.16, Keras saves `keras.ops.gelu`, which approximates, as "gelu", which does not.
    """
    keras = sys.modules.get("keras")
    if keras is None or not isinstance(model, keras.Model):
        return
    for layer in model._flatten_layers():
        for option in ("activation", "recurrent_activation"):
            function: Any = getattr(layer, option, None)
            name = keras.activations.serialize(function) if inspect.isfunction(function) else None
            if not isinstance(name, str) or (named := keras.activations.get(name)) is function:
                continue
            x = keras.ops.convert_to_tensor(np.linspace(-8, 8, 64, dtype=np.float32)[None])
            right, saved = (keras.ops.convert_to_numpy(f(x)) for f in (function, named))
            if not np.allclose(saved, right, atol=1e-6):
                raise ModelError(
                    f"Keras saves the activation of layer '{layer.name}' as '{name}', which is "
                    "another function. Call it between the layers instead, or use Keras 3.16"
                )
