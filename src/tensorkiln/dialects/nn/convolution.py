"""Convolutions over one, two or three spatial axes."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.dialects.nn.windows import Windowed, as_image, pads_like_same, per_axis_attribute
from tensorkiln.dialects.sizes import sizes_in
from tensorkiln.ir import MaybeDims, Value, described_dims


class Weighted(NnOp):
    x: Value
    kernel: Value
    bias: Value | None = None


class Convolving(Windowed, Weighted):
    @property
    def window(self) -> Window:
        return self.window_of([self.kernel.dim(axis) for axis in range(self.kernel.rank - 2)])

    def geometry(self, padding: Padding) -> dict[str, Any]:
        strides, dilations = map(per_axis_attribute, (self.window.strides, self.window.dilations))
        return {"strides": strides, "dilations": dilations, "padding": padding}


def _biased(y: Expr, bias: Expr | None) -> Expr:
    return y if bias is None else b.op(tf.BiasAdd, y, bias)


class Conv(Convolving, name="nn.conv"):
    """`kernel` is [*window, input channels of a group, output channels]."""

    def result_shape(self) -> MaybeDims:
        return self.shape_with(self.window.output_sizes(self.space), self.kernel.dims[-1])

    def channels_last(self, x: Expr, kernel: Expr, bias: Expr | None) -> Expr:
        window, padding = self.window, Padding.VALID
        if self.same or (any(self.pads) and pads_like_same(window, window.explicit, self.space)):
            padding = Padding.SAME
        elif any(self.pads):
            x = b.pad(x, [(0, 0), *window.explicit, (0, 0)])
        kernel = b.expand_dims(kernel, 0) if x.rank == 3 else kernel
        kind: type[tf.Convolution] = tf.Conv3D if x.rank == 5 else tf.Conv2D
        if kind is tf.Conv2D and kernel.shape[2] == 1 and (channels := x.shape[-1] or 1) > 1:
            kernel = b.reshape(kernel, [*kernel.sizes[:2], channels, kernel.size(3) // channels])
            kind = tf.DepthwiseConv2dNative
        return as_image(x, lambda x: _biased(b.op(kind, x, kernel, **self.geometry(padding)), bias))


class ConvTranspose(Convolving, name="nn.conv_transpose"):
    """The adjoint of the convolution from the spatial `sizes`, an int32 vector.

    `kernel` is [*window, output channels of a group, input channels]. Of `pads`, only what is
    cropped before each axis matters, since `sizes` tells where the result ends.
    """

    sizes: Value | None = None
    groups: int = 1

    def result_shape(self) -> MaybeDims:
        assert self.sizes is not None
        return self.shape_with(described_dims(self.sizes), self.kernel.dims[-2] * self.groups)

    def channels_last(self, x: Expr, kernel: Expr, bias: Expr | None, sizes: Expr) -> Expr:
        window, wanted, dims = self.window, sizes_in(sizes.value), described_dims(sizes.value)

        def transposed(space: list[b.Size], padding: Padding) -> Expr:
            channels = kernel.size(-2) * self.groups
            shape = b.vector([x.size(0), *[1] * (x.rank == 3), *space, channels])
            kind = tf.Conv3DBackpropInputV2 if x.rank == 5 else tf.Conv2DBackpropInput
            filter = b.expand_dims(kernel, 0) if x.rank == 3 else kernel
            return as_image(x, lambda x: b.op(kind, shape, filter, x, **self.geometry(padding)))

        crops = None if self.same else self._crops(dims)
        if crops is None:
            if any(self.pads):
                raise ValueError("its result's size does not follow from its input's")
            return _biased(transposed(wanted, Padding.SAME if self.same else Padding.VALID), bias)
        if all(a == 0 <= -z < stride for (a, z), stride in zip(crops, window.strides)):
            return _biased(transposed(wanted, Padding.VALID), bias)
        if all(_is_same(*axis) for axis in zip(crops, window.spans, window.strides)):
            return _biased(transposed(wanted, Padding.SAME), bias)
        whole = transposed([n + sum(crop) for n, crop in zip(wanted, crops)], Padding.VALID)
        if any(after < 0 for _, after in crops):  # No window reaches there.
            whole = b.pad(whole, [(0, 0), *((0, max(-after, 0)) for _, after in crops), (0, 0)])
        else:
            whole, bias = _biased(whole, bias), None  # The convolution can absorb it.
        kept = [slice(before, -after if after > 0 else None) for before, after in crops]
        return _biased(whole[:, *kept], bias)

    def _crops(self, sizes: MaybeDims) -> list[tuple[int, int]] | None:
        """Returns how much of all that the windows reach is cut from each end, if that is fixed."""
        window, crops = self.window, []
        axes = zip(sizes, self.space, window.spans, window.strides, window.explicit)
        for size, n, span, stride, (before, _) in axes:
            after = None if size is None else (n - 1) * stride + span - before - size
            if not isinstance(after, int):
                return None
            crops.append((before, after))
        return crops


def _is_same(crop: tuple[int, int], span: int, stride: int) -> bool:
    """Returns whether SAME crops an axis by these amounts."""
    return 1 <= span - sum(crop) <= stride and crop[0] == max(sum(crop), 0) // 2
