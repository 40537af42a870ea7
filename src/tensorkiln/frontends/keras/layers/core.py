"""Dense layers, embeddings, masking, and the layers that do nothing at inference."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.activations import activate
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import I32, I64, Array, format_shape, shapes_agree


def kernel_and_bias(layer: Layer) -> None:
    layer.declare(kernel=True, bias=layer.get("use_bias", True))
    _check_lora(layer)


def _check_lora(layer: Layer) -> None:
    """Refuses LoRA, except in a `.keras` file, which has the adapters merged into the kernel."""
    if layer.program.is_archive:
        layer.disregard("lora_rank", "lora_alpha")
    else:
        layer.choice("lora_rank", None)


def matmul(x: Expr, kernel: Array | Expr) -> Expr:
    return b.op(tf.MatMul, x, kernel) if x.rank == 2 else x @ kernel


def add_bias(layer: Layer, x: Expr) -> Expr:
    if "bias" not in layer.slots:
        return x
    return b.op(tf.BiasAdd, x, layer.operand("bias", x.shape[-1:]))


@translates("Dense", build=kernel_and_bias, keeps_mask=True)
def dense(layer: Layer, x: Expr) -> Expr:
    kernel = layer.operand("kernel", (x.shape[-1], layer["units"]))
    return activate(layer, add_bias(layer, matmul(layer.floats(x), kernel)))


@translates("TernaryDense", build=kernel_and_bias, keeps_mask=True)
def ternary_dense(layer: Layer, x: Expr) -> Expr:
    """Applies weights of −1, 0 or 1, scaled by their mean magnitude if no threshold is given."""
    kernel = layer.weight("kernel", (x.shape[-1], layer["units"]))
    mean, threshold = np.abs(kernel).mean(), layer.get("threshold")
    steps = np.sign(kernel) * (np.abs(kernel) > (mean / 2 if threshold is None else threshold))
    kernel = steps * mean if threshold is None else steps
    return activate(layer, add_bias(layer, matmul(layer.floats(x), kernel)))


def _build_einsum(layer: Layer) -> None:
    layer.declare(kernel=True, bias=layer.get("bias_axes"))
    _check_lora(layer)


@translates("EinsumDense", build=_build_einsum)
def einsum_dense(layer: Layer, x: Expr) -> Expr:
    y = b.op(tf.Einsum, [layer.floats(x), layer.operand("kernel")], equation=layer["equation"])
    stated = tuple(as_list(layer["output_shape"]))
    found = y.shape[1:][: len(stated)] if layer["equation"][-1] == "." else y.shape[-len(stated) :]
    if not shapes_agree(found, stated):
        raise ValueError(f"its kernel gives {format_shape(found)}, not {format_shape(stated)}")
    return activate(layer, y + layer.weight("bias") if "bias" in layer.slots else y)


def _build_embedding(layer: Layer) -> None:
    layer.declare(embeddings=True, reverse_embeddings=not layer.get("tie_weights", True))
    _check_lora(layer)


@translates("Embedding", "ReversibleEmbedding", build=_build_embedding)
def embedding(layer: Layer, x: Expr, reverse: bool = False) -> Expr:
    layer.disregard("input_length", "sparse", "reverse_dtype")
    table = layer.weight("embeddings", (layer["input_dim"], layer["output_dim"]))
    masks_zero, cap = layer.get("mask_zero"), layer.get("logit_soft_cap")
    if reverse:
        is_tied = "reverse_embeddings" not in layer.slots
        logits = matmul(x, table.T if is_tied else layer.weight("reverse_embeddings"))
        return logits if cap is None else b.tanh(logits / cap) * cap
    y = b.gather(b.tensor(table), x if x.element in (I32, I64) else b.cast(x, I32))
    layer.set_mask(y, x != 0 if masks_zero else None)
    return y


@translates("Masking")
def masking(layer: Layer, x: Expr) -> Expr:
    kept = b.reduce_any(x != layer["mask_value"], -1)
    y = b.where(b.expand_dims(kept, -1), x, 0)
    layer.set_mask(y, kept)
    return y


@translates(
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "AlphaDropout"),
    *("GaussianDropout", "GaussianNoise", "ActivityRegularization"),
    keeps_mask=True,
)
def training_only(layer: Layer, x: Any) -> Any:
    layer.disregard(*layer.options)
    return x


@translates("Identity")
def identity(layer: Layer, x: Any, mask: Any = None) -> Any:
    if layer.keras3 and isinstance(x, Expr):
        x = b.op(tf.Identity, x)
        layer.set_mask(x, mask)
    return x


def _build_fourier(layer: Layer) -> None:
    layer.declare(scale=True)
    layer.declare(trained=False, kernel=True, bias=True)


@translates("RandomFourierFeatures", build=_build_fourier)
def random_fourier_features(layer: Layer, x: Expr) -> Expr:
    layer.disregard("scale")  # Only the weight's first value.
    kernel = layer.weight("kernel", (x.shape[-1], layer["output_dim"])) / layer.weight("scale")
    return b.cos(add_bias(layer, matmul(x, kernel)))
