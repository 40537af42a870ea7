"""The wrappers of the TensorFlow Model Optimization Toolkit: quantization, pruning, clustering.

Quantizers become FakeQuant ops on their trained ranges. Masks and clusters go into the weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, Slot, translates
from tensorkiln.frontends.keras.layers.activations import activate
from tensorkiln.frontends.keras.serialization import map_leaves
from tensorkiln.ir import Array, Declined

WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2", "PruneLowMagnitude", "ClusterWeights")

_SCHEMES = ("Default8Bit", "DefaultNBit")
# Activations whose input, and whose result, get a range. Softmax's result has a fixed one.
_QUANTIZED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_QUANTIZED_AFTER = ("linear", "relu", "swish", "gelu")
_KERNELS = ("kernel", "recurrent_kernel", "pointwise_kernel", "embeddings")


class _Scheme(NamedTuple):
    """What one of the toolkit's QuantizeConfig classes quantizes, and to how many bits."""

    weights: Sequence[str]
    activation: bool
    output: bool
    weight_bits: int
    activation_bits: int


def _scheme(wrapper: Layer) -> _Scheme:
    kind, config = (wrapper["quantize_config"][key] for key in ("class_name", "config"))
    family = next((name for name in _SCHEMES if kind.startswith(name)), None)
    bits = config.get("num_bits_weight", 8), config.get("num_bits_activation", 8)
    match kind.removeprefix(family) if family else None:
        case "QuantizeConfig" | "ConvQuantizeConfig" | "ConvTransposeQuantizeConfig":
            if config["activation_attrs"] not in ([], ["activation"]):
                raise Declined(f"quantizing {config['activation_attrs']} is not supported")
            weights = [name.removeprefix("depthwise_") for name in config["weight_attrs"]]
            activation = bool(config["activation_attrs"])
            return _Scheme(weights, activation, config["quantize_output"], *bits)
        case "OutputQuantizeConfig":
            return _Scheme([], False, config.get("quantize_output", True), *bits)
        case "ActivationQuantizeConfig":
            function = wrapper["layer"]["config"]["activation"]
            has_range = function in ("relu", "relu6", "swish", "gelu")
            return _Scheme([], False, has_range and config.get("quantize_output", True), *bits)
        case None if kind == "NoOpQuantizeConfig":
            return _Scheme([], False, False, *bits)
    raise Declined(f"its {kind:.60} is Python code that the file does not hold")


def _activation_name(option: Any) -> str:
    """Returns the function inside a QuantizeAwareActivation, by name."""
    while isinstance(option, dict) and option["class_name"] == "QuantizeAwareActivation":
        option = option["config"]["activation"]
    name = option["class_name"] if isinstance(option, dict) else option
    if name not in (*_QUANTIZED_BEFORE, *_QUANTIZED_AFTER, "NoOpActivation"):
        raise Declined(f"quantizing the activation {name!r:.60} is not supported")
    return str(name)


def _declare_range(layer: Layer, name: str, is_present: bool = True) -> None:
    layer.declare(trained=False, **{f"{name}_min": is_present, f"{name}_max": is_present})


def drop_output_range(wrapper: Layer) -> None:
    """Drops the output range, as the toolkit does before a Concatenate, perhaps unrecorded."""
    wrapper.slots.pop("output_min", None)
    wrapper.slots.pop("output_max", None)


def _fake_quant(layer: Layer, name: str, x: Expr, bits: int, narrow_range: bool = False) -> Expr:
    """Rounds `x` to the range called `name`, if the layer has one."""
    if f"{name}_min" not in layer.slots:
        return x
    low = layer.weight(f"{name}_min")
    high = layer.weight(f"{name}_max", low.shape)
    if low.shape not in ((), x.shape[-1:]) or not 2 <= bits <= 16:
        raise ValueError(f"its {name} has {low.size} ranges of {bits} bits")
    if low.size == 1:  # As a depthwise kernel's is: its last axis is the depth multiplier.
        low, high = low.reshape(()), high.reshape(())
    op = tf.FakeQuantWithMinMaxVarsPerChannel if low.ndim else tf.FakeQuantWithMinMaxVars
    return b.op(op, x, low, high, num_bits=bits, narrow_range=narrow_range)


def _call_inner(wrapper: Layer, *arguments: Any, **named: Any) -> Any:
    """Calls the wrapped layer. A wrapper hands no mask on."""
    return map_leaves(wrapper.unmasked, wrapper.parts["layer"](*arguments, **named))


def _build_quantize_layer(layer: Layer) -> None:
    kind = layer.get("quantizer", {"class_name": "NoQuantizer"})["class_name"]
    has_range = kind in ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
    if not has_range and kind not in ("FixedQuantizer", "NoQuantizer"):
        raise Declined(f"its {kind:.60} is Python code that the file does not hold")
    _declare_range(layer, "input", has_range)
    layer.declare(trained=False, step=True)


@translates("QuantizeLayer", build=_build_quantize_layer)
def quantize_layer(layer: Layer, x: Expr) -> Expr:
    config: Mapping[str, Any] = layer.get("quantizer", {}).get("config")
    if not config:
        return x
    if "init_min" in config:  # FixedQuantizer rounds to 8 bits, whatever its num_bits.
        limits = {"min": float(config["init_min"]), "max": float(config["init_max"])}
        return b.op(tf.FakeQuantWithMinMaxArgs, x, narrow_range=config["narrow_range"], **limits)
    return _fake_quant(layer, "input", x, config["num_bits"], config["narrow_range"])


def _build_quantize_wrapper(wrapper: Layer) -> None:
    scheme, entry, activation = _scheme(wrapper), wrapper["layer"], None
    if scheme.activation:  # The wrapper applies it, between its ranges.
        activation = _activation_name(entry["config"]["activation"])
        if "recurrent_activation" in entry["config"] or entry["class_name"] == "SimpleRNN":
            raise Declined("quantizing a recurrent layer's activation is not supported")
        entry = entry | {"config": entry["config"] | {"activation": "linear"}}
        if activation != "NoOpActivation":
            wrapper.options = wrapper.options | {"activation": activation}
    inner = wrapper.add_part("layer", entry)
    wrapper.borrowed = [(inner, name) for name in scheme.weights]
    wrapper.declare(trained=False, step=True)
    for name in scheme.weights:
        _declare_range(wrapper, name)
    _declare_range(wrapper, "pre_activation", activation in _QUANTIZED_BEFORE)
    _declare_range(wrapper, "post_activation", activation in _QUANTIZED_AFTER)
    _declare_range(wrapper, "output", scheme.output)


@translates("QuantizeWrapper", "QuantizeWrapperV2", build=_build_quantize_wrapper)
def quantize_wrapper(wrapper: Layer, *arguments: Any, **named: Any) -> Any:
    scheme, inner = _scheme(wrapper), wrapper.parts["layer"]
    inner.quantizers = {
        name: partial(_fake_quant, wrapper, name, bits=scheme.weight_bits, narrow_range=True)
        for name in scheme.weights
    }
    y = _call_inner(wrapper, *arguments, **named)
    if inner.quantizers:
        raise Declined(f"quantizing the {', '.join(inner.quantizers)} of {inner} is not supported")
    y = activate(wrapper, _fake_quant(wrapper, "pre_activation", y, scheme.activation_bits))
    y = _fake_quant(wrapper, "post_activation", y, scheme.activation_bits)
    return _fake_quant(wrapper, "output", y, scheme.activation_bits)


@translates("QuantizeAnnotate", build=lambda wrapper: _wrap(wrapper, "quantize_config"))
def quantize_annotate(wrapper: Layer, *arguments: Any, **named: Any) -> Any:
    """Calls the layer as it is: it is only marked for `quantize_apply`."""
    return _call_inner(wrapper, *arguments, **named)


def _wrap(wrapper: Layer, *options_of_training: str) -> None:
    wrapper.disregard(*options_of_training)
    wrapper.add_part("layer", wrapper["layer"])


def _kernels(wrapper: Layer) -> list[Slot]:
    """Returns the weights that the toolkit prunes or clusters, which leaves out depthwise ones."""
    return [
        (layer, name)
        for layer in wrapper.parts["layer"].walk()
        for name in layer.slots
        if name in _KERNELS
        if not (name == "kernel" and layer.kind.startswith(("Depthwise", "Separable")))
    ]


def _build_pruning(wrapper: Layer) -> None:
    _wrap(wrapper, "pruning_schedule", "block_size", "block_pooling_type")
    for number, _ in enumerate(_kernels(wrapper)):
        wrapper.declare(trained=False, **{f"mask_{number}": True, f"threshold_{number}": True})
    wrapper.declare(trained=False, step=True)


@translates("PruneLowMagnitude", build=_build_pruning)
def prune_low_magnitude(wrapper: Layer, *arguments: Any, **named: Any) -> Any:
    """Applies the masks: the last step of training moves pruned weights off zero."""
    for number, (layer, name) in enumerate(_kernels(wrapper)):
        kernel = layer.weight(name)
        layer.weights[name] = kernel * wrapper.weight(f"mask_{number}", kernel.shape)
    return _call_inner(wrapper, *arguments, **named)


def _build_clustering(wrapper: Layer) -> None:
    _wrap(wrapper, "number_of_clusters", "cluster_centroids_init", "cluster_gradient_aggregation")
    wrapper.disregard("cluster_per_channel")  # The centroids' shape tells.
    if wrapper.get("preserve_sparsity"):
        raise Declined("the file lacks the masks of preserve_sparsity; call strip_clustering first")
    wrapper.borrowed = _kernels(wrapper)
    wrapper.declare(centroids=wrapper.borrowed)
    wrapper.declare(trained=False, indices=wrapper.borrowed)


@translates("ClusterWeights", build=_build_clustering)
def cluster_weights(wrapper: Layer, *arguments: Any, **named: Any) -> Any:
    """Moves each weight to its nearest centroid. The stored indices are a training step old."""
    for layer, name in wrapper.borrowed:
        kernel, centroids = layer.weight(name), wrapper.weight("centroids")
        if centroids.ndim == 2 and layer.options.get("data_format") == "channels_first":
            centroids = centroids[:, None, None]  # The toolkit takes axis 1 for the channels.
        layer.weights[name] = _nearest(kernel, centroids)
    return _call_inner(wrapper, *arguments, **named)


def _nearest(x: Array, centroids: Array) -> Array:
    """Returns the nearest along the last axis of `centroids`, whose other axes broadcast."""
    best = np.broadcast_to(centroids[..., 0], x.shape)
    for centroid in np.moveaxis(centroids, -1, 0)[1:]:
        best = np.where(abs(x - centroid) < abs(x - best), centroid, best)
    return best
