"""Activation functions, and the layers that are nothing more than one."""

from __future__ import annotations

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import composites, nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import MASKED_LOGIT
from tensorkiln.frontends.keras.custom import apply_composite
from tensorkiln.frontends.keras.layer import (
    EARLIER_OPERATIONS,
    OPERATIONS,
    Layer,
    earlier_operation,
    translates,
)
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import BOOL, Declined


def relu(
    x: Expr, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Expr:
    if threshold == 0 and max_value is None:
        return leaky_relu(x, negative_slope) if negative_slope else b.relu(x)
    if threshold == 0:
        y = b.op(tf.Relu6, x) if max_value == 6 else b.minimum(b.relu(x), max_value)
    else:
        y = b.where(x > threshold, x, 0)
        y = y if max_value is None else b.clip(y, 0, max_value)
    return y - negative_slope * b.relu(threshold - x) if negative_slope else y


def leaky_relu(x: Expr, negative_slope: float = 0.2) -> Expr:
    return b.op(nn.LeakyRelu, x, alpha=float(negative_slope))


def glu(x: Expr, axis: int = -1) -> Expr:
    value, gate = b.split(x, 2, axis)
    return value * b.sigmoid(gate)


def softmax(x: Expr, axis: Any = -1, *, kind: type[nn.NnOp] = nn.Softmax) -> Expr:
    """Normalizes over all of the axes together."""
    return b.op(kind, x, axes=list(range(x.rank)) if axis is None else as_list(axis))


def sparsemax(x: Expr, axis: int = -1) -> Expr:
    """Computes `max(x − τ, 0)`, where τ is the greatest of (the sum of the k largest − 1) / k."""
    x = b.move_axis(x, axis, -1)
    descending, _ = b.results(tf.TopKV2, x, x.size(-1))
    counts = b.cast(b.arange(x.size(-1)) + 1, x.element)
    threshold = b.reduce_max((b.op(tf.Cumsum, descending, -1) - 1) / counts, -1, keep_dims=True)
    return b.move_axis(b.relu(x - threshold), -1, axis)


def _earlier_sparsemax(x: Expr, axis: int = -1) -> Expr:
    """Takes τ from the sum of the support's cumulative sums, where it should take the last."""
    x = b.move_axis(x, axis, -1)
    descending, _ = b.results(tf.TopKV2, x, x.size(-1))
    sums, counts = b.op(tf.Cumsum, descending, -1), b.cast(b.arange(x.size(-1)) + 1, x.element)
    support = b.cast(descending - (sums - 1) / counts > 0, x.element)
    total, count = (b.reduce_sum(each, -1, keep_dims=True) for each in (sums * support, support))
    return b.move_axis(b.relu(x - (total - 1) / count), -1, axis)


EARLIER_OPERATIONS["Sparsemax"] = (3, 16), _earlier_sparsemax


def _function_for(kind: type[nn.Activation]) -> Callable[..., Expr]:
    """Returns a function whose parameters are the op's fields, as in keras.activations."""

    def apply(*given: Any, **named: Any) -> Expr:
        return b.op(kind, **dict(zip(kind.fields.kinds, given)) | named)

    parameters = (
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=kind.fields.defaults.get(name))
        for name in kind.fields.kinds
    )
    apply.__signature__ = Signature(list(parameters))  # type: ignore[attr-defined]
    return apply


# With the names and defaults of keras.activations.
ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    **{kind.name.removeprefix("nn."): _function_for(kind) for kind in nn.ACTIVATIONS.values()},
    "exponential": lambda x: b.exp(x),
    "glu": glu,
    "hard_tanh": lambda x: b.clip(x, -1, 1),
    "leaky_relu": leaky_relu,
    "linear": lambda x: x,
    "log_softmax": lambda x, axis=-1: softmax(x, axis, kind=nn.LogSoftmax),
    "relu": relu,
    "relu6": lambda x: b.op(tf.Relu6, x),
    "selu": lambda x: b.op(tf.Selu, x),
    "sigmoid": lambda x: b.sigmoid(x),
    "softmax": softmax,
    "softplus": lambda x: b.op(tf.Softplus, x),
    "softsign": lambda x: b.op(tf.Softsign, x),
    "sparse_plus": lambda x: b.where(x < 1, b.square(b.relu(x + 1)) / 4, x),
    "sparse_sigmoid": lambda x: b.clip((x + 1) / 2, 0, 1),
    "sparsemax": sparsemax,
    "squareplus": lambda x, b=4: (x + (x * x + b) ** 0.5) / 2,
    "tanh": lambda x: b.tanh(x),
    "threshold": lambda x, threshold, default_value: b.where(x > threshold, x, default_value),
}
ACTIVATIONS["hard_silu"] = ACTIVATIONS.pop("hard_swish")
ALONG_AN_AXIS = {"glu", "log_softmax", "softmax", "sparsemax"}
_SYNONYMS = {
    "swish": "silu",
    "hard_swish": "hard_silu",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}


# A file of Keras 2 has only a function's name. Any but these is a user's, and could mean anything.
_OF_KERAS_2 = """elu exponential gelu hard_sigmoid leaky_relu linear log_sigmoid log_softmax mish
    relu relu6 selu sigmoid silu softmax softplus softsign tanh"""


def activate(layer: Layer, x: Expr, option: str = "activation") -> Expr:
    """Applies the function, or the inner layer, that `option` names."""
    if option in layer.parts:
        return b.tensor(layer.parts[option](x))
    name, module = layer.get(option, "linear"), "keras" if layer.keras3 else "tf_keras"
    if isinstance(name, dict):
        name, module = name["config"], str(name.get("module"))
    if function := _built_in(layer, module, _SYNONYMS.get(name, name)):
        return function(x)
    name = name.rpartition(">")[2]  # Without the package that it was registered under.
    if name not in composites.USERS:
        raise Declined(
            f"its {option} '{name:.60}' is a custom function, which is never executed. Define it "
            f'with @composite("{name:.60}") in a file given to --plugin'
        )
    return b.tensor(apply_composite(layer, name, [x], {}))


def _built_in(layer: Layer, module: str, name: str) -> Callable[..., Expr] | None:
    package = module.partition(".")[0]
    if module.startswith(("keras.ops", "keras.src.ops")):  # Some have other defaults there.
        return OPERATIONS.get(operation_name(name))
    if package == "tf_keras":
        if name not in _OF_KERAS_2.split() or (name == "gelu" and not layer.since(2, 4)):
            return None
        if name == "hard_sigmoid":
            return lambda x: b.clip(0.2 * x + 0.5, 0, 1)
    if package not in ("keras", "tf_keras", "tensorflow") or name not in ACTIVATIONS:
        return None
    return earlier_operation(layer, operation_name(name)) or ACTIVATIONS[name]


def operation_name(function: str) -> str:
    """Returns the class behind a function of keras.ops, or the op behind one of TensorFlow's."""
    return "".join(word.capitalize() for word in function.split("_"))


def as_mask(mask: Expr) -> Expr:
    return mask if mask.element is BOOL else b.cast(mask, BOOL)


@translates("Activation", keeps_mask=True)
def activation(layer: Layer, x: Expr) -> Expr:
    return activate(layer, x)


@translates("ReLU", keeps_mask=True)
def relu_layer(layer: Layer, x: Expr) -> Expr:
    limit = layer.get("max_value")
    if isinstance(limit, dict):  # Keras 2.2 wrote a NumPy scalar so.
        limit = limit["value"]
    return relu(x, layer.get("negative_slope", 0), limit, layer.get("threshold", 0))


@translates("LeakyReLU", keeps_mask=True)
def leaky_relu_layer(layer: Layer, x: Expr) -> Expr:
    return leaky_relu(x, layer["negative_slope" if layer.keras3 else "alpha"])


@translates("ELU", keeps_mask=True)
def elu_layer(layer: Layer, x: Expr) -> Expr:
    return b.op(nn.Elu, x, alpha=float(layer["alpha"]))


@translates("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(layer: Layer, x: Expr) -> Expr:
    return b.where(x > layer["theta"], x, 0)


@translates("PReLU", build=lambda layer: layer.declare(alpha=True), keeps_mask=True)
def prelu(layer: Layer, x: Expr) -> Expr:
    shared = as_list(layer.get("shared_axes", []))
    shape = tuple(1 if axis in shared else n for axis, n in enumerate(x.shape))
    return b.op(nn.PRelu, x, layer.weight("alpha", shape[1:]))


@translates("Softmax", keeps_mask=True)
def softmax_layer(layer: Layer, x: Expr, mask: Expr | None = None) -> Expr:
    is_robust, axis = layer.get("robust_masking", layer.keras3), layer.get("axis", -1)
    if mask is None:
        return softmax(x, axis)
    if not is_robust:
        return softmax(x + (1 - b.cast(mask, x.element)) * MASKED_LOGIT, axis)
    kept = mask > 0.5 if mask.element.is_float else as_mask(mask)
    y = softmax(b.where(kept, x, MASKED_LOGIT), axis)
    return b.where(kept, y, 0) if layer.since(3, 10) else y
