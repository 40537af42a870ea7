"""What LiteRT's integer kernels can do, read from the ops' traits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tensorkiln.backends.tflite.quantize import lstm, weights
from tensorkiln.backends.tflite.quantize.probes import LiteRTProbe
from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import I4, I8, I16, Module, NotKnown, Op, Quantized, Scalar, Value
from tensorkiln.quantize.backend import Backend, Layer
from tensorkiln.quantize.calibration import Probe, is_real
from tensorkiln.quantize.parameters import weight_type
from tensorkiln.quantize.recipe import Precision, Veto
from tensorkiln.transforms.matching import activation_of
from tensorkiln.transforms.optimize.trained import trained_grid

MAX_MULTIPLIER = (
    100  # Of ratios of scales. XNNPACK takes those below 256, and hard swish below 128.
)

_SCALE_FREE = {tfl.Activation.NONE, tfl.Activation.RELU, tfl.Activation.RELU6}


class TflBackend(Backend):
    """The back end for builtins. `vetoes` come from targets, and narrow what LiteRT would run."""

    quantize_op, dequantize_op = tfl.Quantize, tfl.Dequantize

    def __init__(self, vetoes: Iterable[Veto] = ()) -> None:
        self._vetoes = [self._kernel_veto, *vetoes]

    def quantize(self, value: Value, element: Quantized) -> Value:
        return tfl.Quantize.to(value, element).result

    def dequantize(self, value: Value) -> Value:
        return tfl.Dequantize(value).result

    def veto(self, op: Op, precision: Precision) -> str:
        return next(filter(None, (veto(op, precision) for veto in self._vetoes)), "")

    def _kernel_veto(self, op: Op, precision: Precision) -> str:
        storage = precision.activations
        if storage is None:
            return weights.veto(op, precision)
        if isinstance(op, tfl.UnidirectionalSequenceLSTM):
            return lstm.veto(op, precision)
        if isinstance(op, tfl.While):
            return ""
        if isinstance(op, tfl.Div):
            return "its integer kernel stops the model when a divisor rounds to 0"
        trait = _trait(op)
        if trait is None or not isinstance(op, tfl.TflOp) or not _accepts(op, storage):
            return f"LiteRT has no int{storage.bits} kernel for it"
        if isinstance(op, tfl.BatchMatMul) and op.y.constant is not None:
            return "its kernel takes no int4" if precision.weights is I4 else ""
        if not isinstance(trait, tfl.Weighted):
            return ""
        layer = self.layer(op)
        if layer is None:
            return "the shapes of its input and weights are not known"
        if layer.bias is not None and layer.operand(layer.bias).constant is None:
            return "its bias is computed"
        grid = trained_grid(layer.operand(layer.weight))
        if grid and (grid.zero_points.any() or grid.axis not in (None, layer.axis)):
            return "its kernel takes only symmetric weights, with a scale for each output"
        is_packable = layer.has_patches and layer.operand(layer.weight).constant is not None
        return "its kernel takes no int4" if precision.weights is I4 and not is_packable else ""

    def layer(self, op: Op) -> Layer | None:
        if isinstance(op, tfl.BatchMatMul) and op.y.constant is not None:
            return Layer(op, 0, 1, has_patches=False, mixes_types=False)
        trait = _trait(op)
        if not isinstance(trait, tfl.Weighted):
            return None
        place = op.fields.operands.index
        bias = place(trait.bias) if trait.bias and getattr(op, trait.bias) else None
        layer = Layer(op, place("input"), place(trait.weight), bias, trait.axis)
        layer = layer._replace(clamp=activation_of(op).bounds)
        try:
            if isinstance(op, tfl.DepthwiseConv2D):
                groups = op.input.shape[-1] or op.filter.dim(3) // max(op.depth_multiplier, 1)
                return layer._replace(window=op.window, groups=groups)
            if isinstance(op, tfl.Conv2D):
                groups = (op.input.shape[-1] or op.filter.dim(3)) // op.filter.dim(3)
                return layer._replace(window=op.window, groups=groups)
        except NotKnown:
            return None
        return layer._replace(has_patches=isinstance(op, tfl.FullyConnected))

    def real_operands(self, op: Op) -> dict[int, Value]:
        return {0: op.input} if isinstance(op, tfl.Recurrent) else super().real_operands(op)

    def shares_scale(self, op: Op) -> bool:
        return isinstance(_trait(op), tfl.SameScale)

    def fixed_result(self, op: Op, storage: Scalar) -> Quantized | None:
        trait = _trait(op)
        if not isinstance(trait, tfl.FixedScale):
            return None
        if storage is I16:
            return Quantized(I16, 2.0**-15)
        return Quantized(I8, trait.scale, trait.zero_point)

    def least_result_scale(self, op: Op, operand_scales: Mapping[int, float]) -> float:
        scales = list(operand_scales.values())
        if layer := self.layer(op):
            weights = layer.operand(layer.weight).constant
            coarsest = 2 * operand_scales[layer.weight]
            if weights is not None:
                coarsest = float(weight_type(weights, I4, None).scales)
            return operand_scales[layer.input] * coarsest / MAX_MULTIPLIER
        if isinstance(op, tfl.Mul | tfl.BatchMatMul):
            return math.prod(scales) / MAX_MULTIPLIER
        if isinstance(op, tfl.SquaredDifference):
            return max(scales) ** 2 / MAX_MULTIPLIER
        return max(scales) / MAX_MULTIPLIER if isinstance(op, _RESCALING) else 0.0

    def keeps_channels(self, op: Op) -> bool:
        if op.is_terminator or activation_of(op) not in _SCALE_FREE:
            return False
        if isinstance(_trait(op), tfl.Weighted):
            return True
        reals = [x for x in op.inputs if is_real(x)]
        widths = {(x.tensor.shape or (None,))[-1] for x in (*reals, *op.results)}
        if len(widths) != 1 or None in widths or any(x.constant is not None for x in reals):
            return False
        match op:
            case common.Reduction(axes=axes) if axes.constant is not None:
                is_homogeneous = isinstance(op, tfl.Mean | tfl.Sum | tfl.ReduceMax)
                return is_homogeneous and op.input.rank - 1 not in op.reduced_axes
        return isinstance(op, _CHANNELWISE) or self.gate_of(op) is not None

    def gate_of(self, op: Op) -> Value | None:
        gates = list(filter(_is_gate, op.inputs)) if isinstance(op, tfl.Mul) else []
        return gates[0] if len(gates) == 1 else None

    def probe(self, module: Module, key: str, extremes_only: bool = False) -> Probe:
        if any(op.regions for op in signature_of(module, key).function.body.block):
            return super().probe(module, key)
        return LiteRTProbe(module, key, extremes_only)


_RESCALING = tfl.Add, tfl.Sub, tfl.Mean, tfl.Sum, tfl.Relu, tfl.Relu6, tfl.LeakyRelu, tfl.HardSwish
_CHANNELWISE = (
    *(tfl.Add, tfl.Sub, tfl.Relu, tfl.Relu6, tfl.LeakyRelu, tfl.AveragePool2D, tfl.MaxPool2D),
    *(tfl.Pad, tfl.Reshape, tfl.Squeeze, tfl.ExpandDims),
    *(tfl.ResizeBilinear, tfl.ResizeNearestNeighbor),
)


def _is_gate(value: Value) -> bool:
    """Returns whether it is a sigmoid or a hard one, as in SiLU and squeeze-and-excitation."""
    op = value.op
    while op and isinstance(op, tfl.Reshape | tfl.Mul) and op.inputs[1].constant is not None:
        op = op.inputs[0].op
    is_bounded = isinstance(op, tfl.Logistic | tfl.Relu6 | tfl.Relu0To1)
    return is_bounded or (op is not None and activation_of(op) is tfl.Activation.RELU6)


def _trait(op: Op) -> tfl.QuantTrait | None:
    return op.quant if isinstance(op, tfl.TflOp) else None


def _accepts(op: tfl.TflOp, storage: Scalar) -> bool:
    return op.kernel.accepts(Quantized(storage, 1.0))
