"""`from tensorkiln import lite` stands in for `tf.lite` in existing scripts.

A setting that is not honoured draws a warning, or an error where the file's meaning would differ.
"""

from __future__ import annotations

import enum
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from tensorkiln.api.conversion import convert
from tensorkiln.api.source import Source
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, EXPORTED_NAMES, signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.importers.live import WithSignatures

__all__ = [
    "Interpreter",
    "OpsSet",
    "Optimize",
    "RepresentativeDataset",
    "TFLiteConverter",
    "TargetSpec",
    "experimental",
]

_TRAINED_RANGES = tf.FakeQuant, tf.QuantizeAndDequantizeV2

# At these values they ask for what is done anyway.
_HARMLESS = {
    "experimental_new_converter": True,
    "experimental_new_quantizer": True,
    "experimental_enable_resource_variables": True,
    "_experimental_lower_tensor_list_ops": True,
}
_REFUSED = {
    "quantized_input_stats": "give a representative_dataset and an inference_input_type instead",
    "default_ranges_stats": "give a representative_dataset instead",
    "inference_type": "use inference_input_type and inference_output_type instead",
    "output_format": "only .tflite files are written",
}


class _Experimental:
    load_delegate = staticmethod(load_delegate)
    OpResolverType = OpResolverType

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"lite.experimental has no {name}; tensorkiln.inspect stands in for Analyzer, "
            "and tensorkiln.compare for QuantizationDebugger"
        )


experimental = _Experimental()


class Optimize(enum.Enum):
    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(enum.Enum):
    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )


_INT16X8 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


class RepresentativeDataset:
    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen


class TargetSpec:
    def __init__(self, supported_ops: Any = None, supported_types: Any = None) -> None:
        self.supported_ops = supported_ops or {OpsSet.TFLITE_BUILTINS}
        self.supported_types = supported_types or set()


class TFLiteConverter:
    """Make one with a `from_` method, set its attributes, and call `convert`."""

    def __init__(self, read: Callable[[], Source]) -> None:
        self._read = read
        self.optimizations: Any = set()
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.inference_input_type: Any = np.float32
        self.inference_output_type: Any = np.float32
        self.allow_custom_ops = False

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: str | os.PathLike[str],
        signature_keys: Sequence[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> TFLiteConverter:
        if tags and set(tags) != {"serve"}:
            _warn(f"tags={tags} is not honoured; the serving graph is converted")

        def read() -> Source:
            source = Source(saved_model_dir, signature_keys or ())
            for signature in signatures(source.module):
                attributes = signature.function.attributes
                # "serve" is Keras's second name for the default, and TensorFlow drops it.
                if set(attributes[EXPORTED_NAMES]) == {"serve", DEFAULT_SIGNATURE}:
                    attributes[EXPORTED_NAMES] = (DEFAULT_SIGNATURE,)
            return source

        return cls(read)

    @classmethod
    def from_keras_model(cls, model: Any) -> TFLiteConverter:
        def read() -> Source:
            source = Source(model)
            is_keras_3 = "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)
            has_names = isinstance(getattr(model, "output", None), dict)
            if is_keras_3 and hasattr(model, "outputs") and not has_names:
                key, function, inputs, outputs = source.signature()  # TensorFlow numbers these.
                function.export(key, list(inputs), [f"output_{n}" for n in range(len(outputs))])
            return source

        return cls(read)

    @classmethod
    def from_concrete_functions(
        cls, funcs: Sequence[Any], trackable_obj: Any = None
    ) -> TFLiteConverter:
        """Several functions become signatures under their own names."""
        if not funcs:
            raise UsageError("from_concrete_functions needs at least one function")
        if len(funcs) == 1 and trackable_obj is None:
            return cls(lambda: Source(funcs[0]))
        holder = sys.modules["tensorflow"].Module()
        holder.held = trackable_obj, [function.variables for function in funcs]
        keys = [function.graph.name for function in funcs] if funcs[1:] else [DEFAULT_SIGNATURE]
        return cls(lambda: Source(WithSignatures(holder, dict(zip(keys, funcs)))))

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

    def convert(self) -> bytes:
        """The verified file."""
        self._check_other_settings()
        ops = _members(OpsSet, self.target_spec.supported_ops, "target_spec.supported_ops")
        source = self._read()
        is_trained = any(isinstance(op, _TRAINED_RANGES) for op in source.module.walk())
        mode = self._mode(ops, is_trained)
        io_types = [*map(_dtype_name, (self.inference_input_type, self.inference_output_type))]
        if not is_trained:
            self._check_integer_settings(mode, io_types)
        result = convert(
            source,
            quantize=mode,
            calibration=self._calibration(source),
            io_type=",".join(io_types),
            allow_custom_ops=self.allow_custom_ops,
        )
        quantization = result.report["quantization"] or {}
        floats = quantization.get("left_in_float")
        if (
            floats
            and OpsSet.TFLITE_BUILTINS not in ops
            and ops & {OpsSet.TFLITE_BUILTINS_INT8, _INT16X8}
        ):
            listed = "".join(f"\n  {x['op']} at '{x['name']}': {x['reason']}" for x in floats)
            raise ModelError(f"these ops stay in float; allow OpsSet.TFLITE_BUILTINS too:{listed}")
        unchecked = (f"unverified: {gap}" for gap in result.report["verification"]["unchecked"])
        for message in (*quantization.get("warnings", ()), *unchecked):
            _warn(message)
        return result.to_bytes()

    def _mode(self, ops: set[OpsSet], is_trained: bool) -> str | None:
        """None leaves it to `convert`, which makes integers of trained ranges by itself."""
        optimizations = _members(Optimize, self.optimizations, "optimizations")
        if Optimize.EXPERIMENTAL_SPARSITY in optimizations:
            _warn("Optimize.EXPERIMENTAL_SPARSITY is not honoured; weights are stored densely")
        types = {_dtype_name(each) for each in self.target_spec.supported_types}
        if others := types - {"float32", "float16", "int8"}:
            _warn(f"supported_types {', '.join(sorted(others))} is not honoured")
        is_optimized = bool(optimizations - {Optimize.EXPERIMENTAL_SPARSITY})
        if _INT16X8 in ops:
            return "int16x8"
        if OpsSet.TFLITE_BUILTINS_INT8 in ops or "int8" in types:
            return "int8"
        if is_optimized and "float16" in types:
            return "float16"
        if is_optimized and self.representative_dataset is not None:
            return "int8"
        if is_optimized:
            return None if is_trained else "dynamic"
        if "float16" in types:
            _warn("supported_types has no effect until optimizations is set")
        return None

    def _check_integer_settings(self, mode: str | None, io_types: list[str]) -> None:
        """`convert` would refuse these too, but in terms of its own options."""
        if mode in ("int8", "int16x8"):
            if self.representative_dataset is None:
                raise UsageError("integer activations need a representative_dataset")
        elif set(io_types) != {"float32"}:
            raise UsageError(
                "an integer inference_input_type or inference_output_type needs "
                "optimizations = [Optimize.DEFAULT] and a representative_dataset"
            )

    def _calibration(self, source: Source) -> Any:
        """Samples are lists or dicts of tensors, or pairs of a signature's key and a dict."""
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

    def _check_other_settings(self) -> None:
        pairs = (self, TFLiteConverter(self._read)), (self.target_spec, TargetSpec())
        for given, fresh in pairs:
            for name, value in vars(given).items():
                is_plain = value is None or (name in _HARMLESS and value == _HARMLESS[name])
                if name in vars(fresh) or is_plain:
                    continue
                if name in _REFUSED:
                    raise UsageError(f"{name} is not honoured; {_REFUSED[name]}")
                _warn(f"the setting {name} = {value!r} is not honoured")


def _members(kind: Any, given: Any, setting: str) -> set[Any]:
    """TensorFlow's own enum members, and their names, serve as well as ours."""
    items = given if isinstance(given, list | tuple | set | frozenset) else [given] * bool(given)
    try:
        return {kind(getattr(item, "name", item)) for item in items}
    except ValueError as error:
        raise UsageError(f"{setting}: {error}") from None


def _dtype_name(dtype: Any) -> str:
    return str(np.dtype(getattr(dtype, "as_numpy_dtype", dtype) or np.float32).name)


def _warn(message: str) -> None:
    warnings.warn(f"tensorkiln: {message}", stacklevel=4)
