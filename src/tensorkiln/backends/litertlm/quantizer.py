"""A decoder's quantized forms: int8 matrices with a scale for each row, or int4 in blocks.

LiteRT's kernels quantize each token's activations themselves. Each matrix is widened, rounded and
put aside in a temporary file before the next is read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorkiln.backends.litertlm.layers import parameters, with_constants
from tensorkiln.dialects import nn, tfl
from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.formats.spill import Spill
from tensorkiln.ir import Array, Module, Value, const
from tensorkiln.ir.types import row_chunks
from tensorkiln.ir.weights import WEIGHT_FORMATS, PackedArray, WeightFormat
from tensorkiln.quantize.blocks import BlockRounding, round_to_nearest
from tensorkiln.quantize.decoder import forward
from tensorkiln.quantize.decoder.sensitivity import measure_sensitivities
from tensorkiln.quantize.decoder.smoothing import Smoothing, find_smoothing
from tensorkiln.quantize.parallel import progress
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.quantize.search import Sensitivity, widened_within
from tensorkiln.runtime.chat.engines import TOKENS
from tensorkiln.runtime.values import Arrays

INT8, INT4 = "dynamic", "int4"
FORMATS = {"float32": None, INT8: WEIGHT_FORMATS["int8"], INT4: WEIGHT_FORMATS["int4-block32"]}
SMOOTHING_PASSAGES, WEIGHING_TOKENS = 4, 128
RECORD_BYTES = 256  # At most, what quantization adds to each tensor's record.


class DecoderQuantizer(Quantizer):
    """`source` is the uncached graph, and `module` the signatures that were made of it.

    `size_of` returns the bytes of the file that would hold a module.
    """

    modes = (*FORMATS, "auto")
    milder: Mapping[str, Any] = {}

    def __init__(self, source: Module, module: Module, size_of: Callable[[Module], int]) -> None:
        super().__init__()
        self._source, self._module, self._size_of = source, module, size_of
        *layers, head = forward.linear_layers(source)
        self._inner = {op.key: op for op in (forward.parameter(x.weight) for x in layers)}
        tables = [op.table for op in source.walk() if isinstance(op, nn.Embedding)]
        self._ends = {op.key: op for op in map(forward.parameter, [*tables, head.weight])}
        self._matrices = self._inner | self._ends
        self._passages: Array | None = None
        self._smoothing, self._spill = Smoothing(), Spill()
        self._refinements: list[str] = []
        self._recipe = Recipe("float32")

    @property
    def layer_names(self) -> list[str]:
        return list(self._matrices)

    @property
    def refinements(self) -> list[str]:
        return self._refinements

    def recipe_for(self, mode: str) -> Recipe:
        """int4 leaves the table and the head at 8 bits, where they lose far less for each byte."""
        return Recipe(INT4, dict.fromkeys(self._ends, INT8)) if mode == INT4 else Recipe(INT8)

    def calibrate(
        self,
        data: Mapping[str, Iterable[Arrays]],
        counts: Mapping[str, int | None] | None = None,
        effort: int = 1,
    ) -> None:
        self._passages = np.concatenate([sample[TOKENS] for sample in data[DEFAULT_SIGNATURE]])
        few = self._passages[:: -(-len(self._passages) // SMOOTHING_PASSAGES)]
        self._smoothing = find_smoothing(self._source, few)
        self.sample_count, self._refinements = len(few), ["smoothing"]

    def recipe_within(self, limit: int) -> Recipe:
        assert self._passages is not None

        def size(precision: str, key: str) -> int:
            return _bytes(self._matrices[key], self._format(key, Recipe(precision)))

        least = self._overhead() + sum(size(INT4, key) for key in self._matrices)
        if least > limit:
            raise UsageError(f"--max-size {limit:,} is too small: all in int4, it takes {least:,}")
        costs = {key: max(size(INT8, key) - size(INT4, key), 1) for key in self._matrices}
        if least + sum(costs.values()) <= limit:
            return Recipe(INT8)
        noises = measure_sensitivities(
            self._source, self._passages[0, :WEIGHING_TOKENS], self._rounded
        )
        layers = {key: Sensitivity(noises.get(key, np.inf), cost) for key, cost in costs.items()}
        wide = dict.fromkeys(widened_within(layers, limit - least), INT8)
        return Recipe(INT4, dict.fromkeys(layers, INT4) | wide)

    def build(self, recipe: Recipe) -> Quantization:
        self._recipe = recipe
        stored = self._fitted()
        rest = [op for key, op in parameters(self._source).items() if key not in stored]
        for op in progress("quantizing", len(rest), rest, "tensors"):
            stored[op.key] = self._nearest(op, self._format(op.key, recipe))
        module = with_constants(self._module, lambda op: stored[op.key])
        for lookup in [op for op in module.walk() if isinstance(op, tfl.EmbeddingLookup)]:
            if (factors := self._smoothing.columns[lookup.table.name]).size > 1:  # A tied head's.
                lookup.result.pass_through(tfl.Mul(lookup.result, const(1 / factors)))
        for op in module.walk():
            if isinstance(op, tfl.FullyConnected) and tfl.quantized_element(op.filter):
                op.attributes["asymmetric_quantize_inputs"] = True
        return Quantization(module)

    def facts(self, module: Module) -> dict[str, Any]:
        counts: Counter[str] = Counter()
        for key, op in self._matrices.items():
            format = self._format(key, self._recipe)
            counts[f"int{format.storage.bits}" if format else "float32"] += op.stored.size
        return {"weights": dict(counts.most_common()), "multiply_adds": {}}

    def _format(self, key: str, recipe: Recipe) -> WeightFormat | None:
        """Returns a parameter's format. Rows that are no whole number of blocks stay int8."""
        if key not in self._matrices:
            return None
        format, depth = FORMATS[recipe.of(key).name], self._matrices[key].stored.shape[1]
        return FORMATS[INT8] if format and depth % (format.block_size or 1) else format

    def _fitted(self) -> dict[str, Value]:
        """Rounds the blockwise matrices in turn, each for the inputs that the earlier ones give."""
        format, stored = FORMATS[INT4], {}
        pending = {key for key in self._inner if self._format(key, self._recipe) is format}
        if self._passages is None or not (format and pending):
            return {}
        self.sample_count = len(self._passages)
        self._refinements.append("error_compensation")
        for op, values in forward.run_layers(self._source, self._passages, "rounding"):
            if (key := forward.parameter(op.weight).key) not in pending:
                continue
            x = values[op.x]
            rows = forward.tempered_rows(x / self._smoothing.columns[key])
            rounding = BlockRounding(rows, format)
            # Layers that share the input share its statistics too.
            for layer in [each for each in op.x.users if isinstance(each, nn.Linear)]:
                if (weight := forward.parameter(layer.weight)).key in pending:
                    pending.remove(weight.key)
                    integers, scales = rounding(self._finite(weight))
                    stored[weight.key] = self._stored(integers, scales, format)
                    real = self._real(weight, integers, scales)
                    values[layer.result] = forward.apply(layer, x, real)
        return stored

    def _nearest(self, op: nn.Parameter, format: WeightFormat | None) -> Value:
        if format is None:
            return const(self._spill.keep(self._smoothing.weights(op)))
        integers, scales = np.empty(op.stored.shape, format.storage.dtype), []
        for rows in row_chunks(op.stored.shape):
            integers[rows], chosen = round_to_nearest(self._finite(op, rows), format)
            scales.append(chosen)
        return self._stored(integers, np.concatenate(scales), format)

    def _rounded(self, op: nn.Parameter) -> Array:
        """Returns the float weights that a matrix comes to in int4, without its smoothing."""
        format = self._format(op.key, Recipe(INT4))
        assert format
        return self._real(op, *round_to_nearest(self._finite(op), format))

    def _real(self, op: nn.Parameter, integers: Array, scales: Array) -> Array:
        blocks = integers.reshape(*scales.shape, -1) * scales[..., None]
        real: Array = blocks.reshape(integers.shape) / self._smoothing.factors(op)
        return real

    def _finite(self, op: nn.Parameter, rows: slice = slice(None)) -> Array:
        weights = self._smoothing.weights(op, rows)
        if not np.isfinite([weights.min(), weights.max()]).all():
            raise ModelError(f"the weights of '{op.key}', or their inputs, are not finite")
        return weights

    def _stored(self, integers: Array, scales: Array, format: WeightFormat) -> Value:
        """Returns the constant, whose data lies in the temporary file."""
        keep, storage = self._spill.keep, format.storage
        if storage.bits < 8:
            packed: Any = PackedArray.of(integers.shape, storage, integers.__getitem__)
            packed.packed = keep(packed.packed)
        element = format.element(keep(scales.astype(format.scale_type.dtype)), 0)
        return tfl.QConst.of(packed if storage.bits < 8 else keep(integers), element).result

    def _overhead(self) -> int:
        """Returns a bound on the bytes of all but the matrices and their scales."""
        matrices, stub = self._matrices, np.zeros((1, 1), np.float32)
        bare = with_constants(
            self._module,
            lambda op: const(stub if op.key in matrices else self._smoothing.weights(op)),
        )
        uses = sum(
            isinstance(op, nn.Parameter) and op.key in matrices for op in self._module.walk()
        )
        zero_points = 8 * sum(
            {len(op.stored) for op in matrices.values()}
        )  # Equal ones are shared.
        undoing = sum(self._smoothing.columns[key].nbytes + 4 * RECORD_BYTES for key in self._ends)
        return self._size_of(bare) + uses * RECORD_BYTES + zero_points + undoing


def _bytes(op: nn.Parameter, format: WeightFormat | None) -> int:
    assert format
    scales = op.stored.size // (format.block_size or op.stored.shape[1])
    return (op.stored.size * format.storage.bits + scales * format.scale_type.bits) // 8
