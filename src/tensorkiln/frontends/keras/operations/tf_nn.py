"""TensorFlow's functions on windows and signals, as Keras 2 applies them between layers."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layers import audio
from tensorkiln.frontends.keras.layers.convolution import convolve, convolve_transposed
from tensorkiln.frontends.keras.layers.pooling import pool
from tensorkiln.frontends.keras.operations import arrays
from tensorkiln.frontends.keras.operations.arithmetic import Function
from tensorkiln.frontends.keras.operations.tf_layers import FUNCTIONS
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import Declined, Op


def _spatial(sizes: Any, x: Expr) -> list[int]:
    """Returns a size for each spatial axis, from none, one, one each, or one for every axis."""
    listed = as_list(1 if sizes is None else sizes)
    if len(listed) != x.rank:
        return listed * (x.rank - 2) if len(listed) == 1 else listed
    if (listed[0], listed[-1]) != (1, 1):
        raise Declined("a window over the batch or the channels is not supported")
    return listed[1:-1]


def _convolution(*, depthwise: bool = False) -> Function:
    def apply(
        x: Expr, filters: Any, strides: Any = None, padding: Any = "VALID", dilations: Any = None
    ) -> Expr:
        if isinstance(padding, list):
            x, padding = b.pad(x, padding), "VALID"
        window = _spatial(strides, x), padding, _spatial(dilations, x)
        return convolve(x, b.cast(filters, x.element), *window, depthwise=depthwise)

    return apply


def _separable(
    x: Expr,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    dilations: Any = None,
) -> Expr:
    x = _convolution(depthwise=True)(x, depthwise_filter, strides, padding, dilations)
    return convolve(x, b.cast(pointwise_filter, x.element))


def _transposed(
    x: Expr,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: str = "SAME",
    dilations: Any = None,
) -> Expr:
    sizes = [output_shape[axis] for axis in range(1, x.rank - 1)]
    window = _spatial(strides, x), padding, _spatial(dilations, x)
    return convolve_transposed(x, b.cast(filters, x.element), sizes, *window)


def _pool(*, is_max: bool) -> Function:
    return lambda x, ksize, strides, padding: pool(
        x, _spatial(ksize, x), _spatial(strides, x), padding, is_max=is_max
    )


def _any_pool(
    x: Expr,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    dilations: Any = None,
) -> Expr:
    if max(_spatial(dilations, x)) > 1:
        raise Declined("dilated pooling is not supported")
    is_max = {"MAX": True, "AVG": False}[pooling_type]
    return pool(x, window_shape, _spatial(strides, x), padding, is_max=is_max)


def _blocks(kind: type[Op]) -> Function:
    return lambda x, block_size, data_format="NHWC": b.op(
        kind, x, block_size=block_size, data_format=data_format
    )


def _local_response(
    x: Expr, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Expr:
    factors = {"bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return b.op(tf.LRN, x, depth_radius=depth_radius, **factors)


def _stft(x: Expr, frame_length: int, frame_step: int, fft_length: int | None = None) -> Expr:
    """Computes TensorFlow's STFT, whose window, unlike Keras's, starts each frame."""
    window = audio.window_named("hann", frame_length)
    length = fft_length or 1 << (frame_length - 1).bit_length()
    return b.op(tf.RFFT, audio.frames(x, frame_length, frame_step) * window, b.vector([length]))


for rank in ("1d", "2d", "3d"):
    FUNCTIONS |= {
        f"conv{rank}": _convolution(),
        f"conv{rank}_transpose": _transposed,
        f"max_pool{rank}": _pool(is_max=True),
        f"avg_pool{rank}": _pool(is_max=False),
    }
FUNCTIONS |= {
    "convolution": _convolution(),
    "atrous_conv2d": _convolution(),
    "depthwise_conv2d": _convolution(depthwise=True),
    "separable_conv2d": _separable,
    "max_pool": _pool(is_max=True),
    "avg_pool": _pool(is_max=False),
    "pool": _any_pool,
    "local_response_normalization": _local_response,
    "depth_to_space": _blocks(tf.DepthToSpace),
    "space_to_depth": _blocks(tf.SpaceToDepth),
    "space_to_batch_nd": lambda x, block_shape, paddings: b.op(
        tf.SpaceToBatchND, x, arrays.sizes(block_shape), paddings
    ),
    "batch_to_space_nd": lambda x, block_shape, crops: b.op(
        tf.BatchToSpaceND, x, arrays.sizes(block_shape), crops
    ),
    "signal.frame": lambda x, frame_length, frame_step: audio.frames(x, frame_length, frame_step),
    "signal.stft": _stft,
}
