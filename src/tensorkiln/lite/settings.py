"""What the attributes of a `TFLiteConverter` ask for, in the terms of `convert`.

A setting that is not honoured draws a warning, or an error where the file's meaning would differ.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorkiln.errors import UsageError, warn

# At these values they ask for what is done anyway.
_HARMLESS = {
    "experimental_new_converter": True,
    "experimental_new_quantizer": True,
    "experimental_enable_resource_variables": True,
    "_experimental_lower_tensor_list_ops": True,
}
_REFUSED = {
    "default_ranges_stats": "give a representative_dataset instead",
    "output_format": "only .tflite files are written",
}
_INTEGER_MODES = "int8", "int16x8"
_NEEDS_RANGES = "needs optimizations = [Optimize.DEFAULT] and a representative_dataset"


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


class Settings:
    """The attributes that are honoured. `is_trained` says that the model has trained ranges."""

    def __init__(self) -> None:
        self.optimizations: Any = set()
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.inference_type: Any = np.float32
        self.inference_input_type: Any = None
        self.inference_output_type: Any = None
        self.quantized_input_stats: Any = {}
        self.allow_custom_ops = False
        self._experimental_disable_per_channel = False
        self._experimental_disable_per_channel_quantization_for_dense_layers = False

    def _mode(self, is_trained: bool) -> str | None:
        """Returns the `quantize` option. With None, trained ranges still give integers."""
        if Optimize.EXPERIMENTAL_SPARSITY in self._optimizations:
            warn("Optimize.EXPERIMENTAL_SPARSITY is not honoured; weights are stored densely")
        types = {dtype_name(each) for each in self.target_spec.supported_types}
        known = {"float32", "float16", "int8", *["int16"] * (_INT16X8 in self._ops)}
        if others := types - known:
            warn(f"supported_types {', '.join(sorted(others))} is not honoured")
        has_samples = self.representative_dataset is not None
        if _INT16X8 in self._ops:
            if is_trained or (self._is_optimized and has_samples):
                return "int16x8"
            warn(f"activations stay in float: int16x8 {_NEEDS_RANGES}")
        if OpsSet.TFLITE_BUILTINS_INT8 in self._ops or "int8" in types:
            if not (is_trained or has_samples):
                raise UsageError("integer activations need a representative_dataset")
            return "int8"
        if self._is_optimized and "float16" in types:
            return "float16"
        if self._is_optimized:
            return "int8" if has_samples else None if is_trained else "dynamic"
        if "float16" in types:
            warn("supported_types has no effect until optimizations is set")
        return None

    def _io_types(self, mode: str | None, is_trained: bool) -> list[str]:
        """Returns the types of inputs and of outputs.

        `inference_type` is their default only without `optimizations`, as in TensorFlow.
        """
        inner = dtype_name(self.inference_type)
        known = ("float32", "int16") if mode == "int16x8" else ("float32", "int8", "uint8")
        if inner not in (*known, "int8"):
            raise UsageError(f"inference_type must be one of {', '.join(known)}; not {inner}")
        default = "float32" if self._is_optimized else inner
        given = self.inference_input_type, self.inference_output_type
        types = [default if each is None else dtype_name(each) for each in given]
        if not (is_trained or mode in _INTEGER_MODES):
            if inner != "float32" or self.quantized_input_stats:
                raise UsageError(
                    f"an integer inference_type, or quantized_input_stats, {_NEEDS_RANGES}, or a "
                    "model that was trained for quantization"
                )
            if set(types) != {"float32"}:
                raise UsageError(
                    f"an integer inference_input_type or inference_output_type {_NEEDS_RANGES}"
                )
        return types

    def _forbids_float(self, mode: str | None) -> bool:
        allowed = self._ops & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS}
        return mode in _INTEGER_MODES and bool(self._ops) and not allowed

    def _check_other_settings(self) -> None:
        honoured = {*vars(Settings()), "_read"}, set(vars(TargetSpec()))
        for given, known in zip((self, self.target_spec), honoured):
            for name, value in vars(given).items():
                if name in known or value is None or (name, value) in _HARMLESS.items():
                    continue
                if name in _REFUSED:
                    raise UsageError(f"{name} is not honoured; {_REFUSED[name]}")
                warn(f"the setting {name} = {value!r} is not honoured")

    @property
    def _ops(self) -> set[OpsSet]:
        return _members(OpsSet, self.target_spec.supported_ops, "target_spec.supported_ops")

    @property
    def _optimizations(self) -> set[Optimize]:
        return _members(Optimize, self.optimizations, "optimizations")

    @property
    def _is_optimized(self) -> bool:
        return bool(self._optimizations - {Optimize.EXPERIMENTAL_SPARSITY})


def _members(kind: Any, given: Any, setting: str) -> set[Any]:
    """Returns `given` as members of `kind`. TensorFlow's own, and their names, serve as well."""
    items = given if isinstance(given, list | tuple | set | frozenset) else [given] * bool(given)
    try:
        return {kind(getattr(item, "name", item)) for item in items}
    except ValueError as error:
        raise UsageError(f"{setting}: {error}") from None


def dtype_name(dtype: Any) -> str:
    return str(np.dtype(getattr(dtype, "as_numpy_dtype", dtype) or np.float32).name)
