"""The stand-in for `tf.lite.TFLiteConverter`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkiln.api.conversion import convert
from tensorkiln.api.source import InputShapes, Source
from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError, UsageError, reports_bugs, warn
from tensorkiln.ir import Op
from tensorkiln.lite import sources
from tensorkiln.lite.settings import Settings, dtype_name
from tensorkiln.quantize.recipe import PRECISIONS, Precision

_TRAINED_RANGES = tf.FakeQuant, tf.QuantizeAndDequantizeV2


class TFLiteConverter(Settings):
    """Make one with a `from_` method, set its attributes, and call `convert`."""

    def __init__(self, read: Callable[[], Source]) -> None:
        super().__init__()
        self._read = read

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: str | os.PathLike[str],
        signature_keys: Sequence[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> TFLiteConverter:
        if tags and set(tags) != {"serve"}:
            warn(f"tags={tags} is not honoured; the serving graph is converted")
        return cls(lambda: sources.saved_model(saved_model_dir, signature_keys or ()))

    @classmethod
    def from_keras_model(cls, model: Any) -> TFLiteConverter:
        return cls(lambda: sources.keras_model(model))

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: str | os.PathLike[str],
        input_arrays: Sequence[str] | None = None,
        input_shapes: InputShapes | None = None,
        output_arrays: Sequence[str] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> TFLiteConverter:
        """Reads the file without Keras, so that none of its code runs."""
        if custom_objects:
            warn("custom_objects is not honoured; load the model, and use from_keras_model")
        choice = input_arrays, input_shapes, output_arrays
        return cls(lambda: sources.keras_file(model_file, *choice))

    @classmethod
    def from_concrete_functions(
        cls, funcs: Sequence[Any], trackable_obj: Any = None
    ) -> TFLiteConverter:
        """Takes functions, of which several become signatures under their own names."""
        if not funcs:
            raise UsageError("from_concrete_functions needs at least one function")
        return cls(lambda: sources.concrete_functions(funcs, trackable_obj))

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: str | os.PathLike[str],
        input_arrays: Sequence[str],
        output_arrays: Sequence[str],
        input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    ) -> TFLiteConverter:
        inputs = {**dict.fromkeys(input_arrays), **(input_shapes or {})}
        return cls(lambda: Source(graph_def_file, (), inputs, output_arrays))

    @classmethod
    def from_session(
        cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]
    ) -> TFLiteConverter:
        """Freezes the variables at once, since the session may be closed before `convert`."""
        freeze = sys.modules["tensorflow"].compat.v1.graph_util.convert_variables_to_constants
        nodes = [tensor.op.name for tensor in (*output_tensors, *input_tensors)]
        graph = freeze(sess, sess.graph.as_graph_def(add_shapes=True), nodes).SerializeToString()
        inputs = {x.name: None if x.shape.rank is None else list(x.shape) for x in input_tensors}
        outputs = [tensor.name for tensor in output_tensors]
        return cls(lambda: sources.from_bytes(graph, "the session's graph", inputs, outputs))

    @classmethod
    def experimental_from_jax(
        cls, serving_funcs: Sequence[Any], inputs: Sequence[Sequence[tuple[str, Any]]]
    ) -> TFLiteConverter:
        """Takes one function, with a name and an example of each argument in `inputs`."""
        if not len(serving_funcs) == len(inputs) == 1:
            raise UsageError("experimental_from_jax takes one function, and one list of its inputs")
        return cls(lambda: sources.jax_function(serving_funcs[0], inputs[0]))

    @reports_bugs
    def convert(self) -> bytes:
        """Returns the verified file."""
        self._check_other_settings()
        source = self._read()
        is_trained = any(isinstance(op, _TRAINED_RANGES) for op in source.module.walk())
        mode = self._mode(is_trained)
        io_types = self._io_types(mode, is_trained)
        self._state_input_ranges(source, io_types[0])
        result = convert(
            source,
            quantize=mode,
            calibration=self._calibration(source),
            io_type=",".join(io_types),
            allow_custom_ops=self.allow_custom_ops,
            _vetoes=[partial(self._veto, mode)],
        )
        if self._forbids_float(mode):
            _check_floats(result.report["quantization"]["left_in_float"])
        return result.to_bytes()

    def _veto(self, mode: str | None, op: Op, precision: Precision) -> str:
        """Returns why the settings forbid `op` this precision, or "" if they allow it."""
        if precision.activations is None and self._forbids_float(mode):
            return "supported_ops allows only integers"
        if precision.per_channel and f"{precision.name}-per-tensor" in PRECISIONS:
            is_dense = isinstance(op, tfl.FullyConnected)
            if self._experimental_disable_per_channel or (
                is_dense and self._experimental_disable_per_channel_quantization_for_dense_layers
            ):
                return "per-channel scales are turned off"
        return ""

    def _state_input_ranges(self, source: Source, input_type: str) -> None:
        """Applies `quantized_input_stats`: real = (stored − mean) / std."""
        stored = input_type if input_type != "float32" else dtype_name(self.inference_type)
        limits = np.iinfo("uint8" if stored == "float32" else stored)
        inputs = source.signature().inputs
        for name, (mean, std) in (self.quantized_input_stats or {}).items():
            if name not in inputs or not std > 0:
                raise UsageError(
                    f"quantized_input_stats takes a mean and a positive std for {', '.join(inputs)}"
                )
            low, high = (float((limit - mean) / std) for limit in (limits.min, limits.max))
            rounding = tf.FakeQuantWithMinMaxArgs(inputs[name], limits.bits, min=low, max=high)
            inputs[name].pass_through(rounding)

    def _calibration(self, source: Source) -> Any:
        """Returns samples: lists or dicts of tensors, or pairs of a signature key and a dict."""
        dataset = getattr(self.representative_dataset, "input_gen", self.representative_dataset)
        if dataset is None:
            return None
        if not callable(dataset):
            raise UsageError("representative_dataset must be a function that yields samples")

        def samples_of(key: str) -> Iterable[Any]:
            for sample in dataset():
                if not (isinstance(sample, tuple) and isinstance(sample[0], str)):
                    yield sample
                elif sample[0] == key:
                    yield sample[1]

        return {each.key: samples_of(each.key) for each in signatures(source.module)}


def _check_floats(ops: list[dict[str, str]]) -> None:
    """Raises for an op that stayed in float, unless it lies at a float input or output."""
    from tensorkiln.backends.tflite.quantize.fragile import (
        AT_INPUT,
        AT_OUTPUT,
        BEFORE_LOGARITHM,
    )

    listed = [f"{x['op']} at '{x['name']}': {x['reason']}" for x in ops]
    if {x["reason"] for x in ops} - {BEFORE_LOGARITHM, AT_INPUT, AT_OUTPUT}:
        head = "these ops stay in float; allow OpsSet.TFLITE_BUILTINS too:"
        raise ModelError("\n  ".join([head, *listed]))
    if listed:
        warn(f"next to a float input or output, these ops stay in float: {'; '.join(listed)}")
