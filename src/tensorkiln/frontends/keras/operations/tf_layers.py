"""Keras 2's layers that call a TensorFlow function by name, and the table of those functions."""

from __future__ import annotations

import re
from typing import Any

from tensorkiln.frontends.keras.layer import Layer, call_function, translates
from tensorkiln.frontends.keras.operations.arithmetic import Function

# By name, without the modules of `_MODULES`. Parameters are named as in TensorFlow 2.
FUNCTIONS: dict[str, Function] = {}

_MODULES = r"(math|nn|linalg|dtypes|bitwise|__operators__)\."
_V1 = "compat.v1."
# Keras names these by the first version of the API that had them, in which they mean the same.
_SINCE_V1 = """avg_pool batch_to_space_nd boolean_mask conv1d conv2d convolution crelu
    depth_to_space depthwise_conv2d embedding_lookup floor_div gather gather_nd max_pool norm pad
    pool scalar_mul separable_conv2d shape size space_to_depth squeeze transpose"""

_OLD_ARGUMENTS = {
    "dilation_rate": "dilations",
    "dim": "axis",
    "filter": "filters",
    "rate": "dilations",
    "stride": "strides",
}
# Arguments that say how a result is computed, and not what it is.
_HINTS = {"name", "a_is_sparse", "b_is_sparse", "grad_a", "grad_b", "use_cudnn_on_gpu"}
_HINTS |= {"partition_strategy", "validate_indices"}
# Values that mean what every function does without the argument.
_USUAL = {"data_format": ("NWC", "NHWC", "NDHWC"), "bad_indices_policy": ("", "DEFAULT", "ERROR")}


def _find(symbol: str) -> Function | None:
    name = re.sub(f"^{_MODULES}", "", symbol.removeprefix(_V1))
    if symbol.startswith(_V1) and name not in _SINCE_V1.split():
        return FUNCTIONS.get(symbol)
    return FUNCTIONS.get(name)


def _build(layer: Layer) -> None:
    if layer["function"] == "einsum":
        layer.missing_function = "tf.einsum, which Keras 2 saves without its operands"
    elif _find(layer["function"]) is None:
        layer.missing_function = f"tf.{layer['function']}"


@translates("TFOpLambda", "SlicingOpLambda", build=_build)
def tf_function(layer: Layer, first: Any, **named: Any) -> Any:
    function = _find(layer["function"])
    assert function is not None
    named = {key: x for key, x in named.items() if x not in _USUAL.get(key, ())}
    given = {key: x for key, x in named.items() if key not in _HINTS and key not in _OLD_ARGUMENTS}
    given |= {new: named[old] for old, new in _OLD_ARGUMENTS.items() if named.get(old) is not None}
    return call_function(function, [first], given)
