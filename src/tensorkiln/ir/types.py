"""Types of values: tensors with static, dynamic or unranked shapes, and their elements."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tensorkiln.ir.dims import Dim
from tensorkiln.ir.floats import format_float

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int | None, ...]  # None is a dynamic dimension.
Dims = tuple[int | Dim, ...]  # The same, with a symbol for each dynamic dimension.
MaybeDim = int | Dim | None  # What shape inference knows of one axis.
MaybeDims = tuple[MaybeDim, ...]

CHUNK = 1 << 18  # Elements of a large array that are worked on at once.
HASHED_SCALES = 64


class Type:
    """A type is immutable, and equal by content. `str` gives MLIR's syntax."""

    __slots__ = ()

    def _key(self) -> Hashable:
        return str(self)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is type(self) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return str(self)


class Element(Type):
    """What a tensor holds."""

    __slots__ = ()
    is_float = is_integer = is_complex = False

    @property
    def dtype(self) -> np.dtype[Any]:
        """Returns the dtype in which NumPy holds one element."""
        return np.dtype(object)


class Scalar(Element):
    """A built-in element type. There is one instance of each, so `is` compares them."""

    __slots__ = ("_dtype", "bits", "is_complex", "is_float", "is_integer", "name")
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, name: str, dtype: str, bits: int) -> None:
        self.name, self._dtype, self.bits = name, dtype, bits
        self.is_float = "float" in dtype
        self.is_integer = "int" in dtype
        self.is_complex = "complex" in dtype
        SCALARS[name] = self

    @property
    def dtype(self) -> np.dtype[Any]:
        if self._dtype not in np.sctypeDict:
            import ml_dtypes  # Slow to import, so only for the types that NumPy lacks.

            extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self._dtype))
            return extended
        return np.dtype(self._dtype)

    @property
    def limits(self) -> tuple[int, int]:
        """Returns the least and greatest value of an integer type."""
        if self._dtype.startswith("u"):
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _scalar_named, (self.name,)


SCALARS: dict[str, Scalar] = {}

BOOL = Scalar("i1", "bool", 8)
I8, U8 = Scalar("i8", "int8", 8), Scalar("ui8", "uint8", 8)
I16, U16 = Scalar("i16", "int16", 16), Scalar("ui16", "uint16", 16)
I32, U32 = Scalar("i32", "int32", 32), Scalar("ui32", "uint32", 32)
I64, U64 = Scalar("i64", "int64", 64), Scalar("ui64", "uint64", 64)
F16, BF16 = Scalar("f16", "float16", 16), Scalar("bf16", "bfloat16", 16)
F32, F64 = Scalar("f32", "float32", 32), Scalar("f64", "float64", 64)
C64, C128 = Scalar("complex<f32>", "complex64", 64), Scalar("complex<f64>", "complex128", 128)
F8E4M3FN, F8E5M2 = Scalar("f8E4M3FN", "float8_e4m3fn", 8), Scalar("f8E5M2", "float8_e5m2", 8)
STRING = Scalar("!tf_type.string", "object", 0)  # Arrays of `bytes` objects.
_BY_DTYPE_NAME = {scalar._dtype: scalar for scalar in SCALARS.values()}

# These share a NumPy dtype with a type above. In memory, narrow integers take a byte each.
I2, I4, U4 = Scalar("i2", "int8", 2), Scalar("i4", "int8", 4), Scalar("ui4", "uint8", 4)
INDEX = Scalar("index", "int64", 64)
QINT8, QUINT8 = Scalar("!tf_type.qint8", "int8", 8), Scalar("!tf_type.quint8", "uint8", 8)
QINT16, QUINT16 = Scalar("!tf_type.qint16", "int16", 16), Scalar("!tf_type.quint16", "uint16", 16)
QINT32 = Scalar("!tf_type.qint32", "int32", 32)


def _scalar_named(name: str) -> Scalar:
    return SCALARS[name]


def element_of(dtype: np.dtype[Any]) -> Scalar:
    return _BY_DTYPE_NAME[dtype.type.__name__.rstrip("_").replace("longlong", "int64")]


class Quantized(Element):
    """`real = (stored − zero_point) · scale`. Arrays of this type hold the stored integers.

    Per tensor, `scales` and `zero_points` have shape (); per channel, one entry for each index
    along `axis`; blockwise, the tensor's shape with the last dimension divided by `block_size`.
    Blockwise scales keep the type and memory that they come in. The others are few, and float64.
    """

    __slots__ = ("axis", "block_size", "expressed", "limits", "scales", "storage", "zero_points")

    def __init__(
        self,
        storage: Scalar,
        scales: Any,
        zero_points: Any = 0,
        *,
        axis: int | None = None,
        block_size: int | None = None,
        limits: tuple[int, int] | None = None,
        expressed: Scalar = F32,
    ) -> None:
        self.storage, self.expressed = storage, expressed
        self.scales: Array = np.asarray(scales, None if block_size else np.float64)
        if self.scales.ndim and not np.any(zero_points):  # Symmetric: one zero stands for all.
            self.zero_points: Array = np.broadcast_to(np.int64(0), self.scales.shape)
        else:
            self.zero_points = np.zeros(self.scales.shape, np.int64) + zero_points
        self.axis, self.block_size = axis, block_size
        self.limits = limits or storage.limits

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def is_per_tensor(self) -> bool:
        return self.scales.ndim == 0

    def rows(self, index: Any) -> Quantized:
        """Returns the type of `tensor[index]`, for an index into the first axis."""
        if not (self.block_size or (self.axis == 0 and self.scales.size > 1)):
            return self
        part = copy.copy(self)
        part.scales, part.zero_points = self.scales[index], self.zero_points[index]
        return part

    def quantize(self, real: Array) -> Array:
        """Returns the nearest integers. Halves round away from zero, as in LiteRT's kernels."""
        if real.size > CHUNK:
            return self._by_chunks(Quantized._quantize, real, self.dtype)
        return self._quantize(real)

    def dequantize(self, stored: Array) -> Array:
        if stored.size > CHUNK:
            return self._by_chunks(Quantized._dequantize, stored, F32.dtype)
        return self._dequantize(stored)

    def _by_chunks(self, convert: Callable[..., Array], array: Array, dtype: Any) -> Array:
        result = np.empty(array.shape, dtype)
        for chunk in [...] if self.block_size and array.ndim == 1 else row_chunks(array.shape):
            result[chunk] = convert(self.rows(chunk), array[chunk])
        return result

    def _quantize(self, real: Array) -> Array:
        scaled = real / self._spread(np.asarray(self.scales, np.float64), real.ndim)
        stored = np.trunc(scaled + np.copysign(0.5, scaled))
        stored = np.clip(stored + self._spread(self.zero_points, real.ndim), *self.limits)
        return np.asarray(stored).astype(self.dtype)

    def _dequantize(self, stored: Array) -> Array:
        centered = stored - self._spread(self.zero_points, stored.ndim)
        scales = self._spread(np.asarray(self.scales, np.float64), stored.ndim)
        return np.asarray(centered * scales, np.float32)

    def _spread(self, parameters: Array, rank: int) -> Array:
        if self.block_size:
            return np.repeat(parameters, self.block_size, axis=-1)
        if self.axis is None:
            return parameters
        return parameters.reshape([-1 if axis == self.axis else 1 for axis in range(rank)])

    def _key(self) -> Hashable:
        """Returns the layout with a sample of the scales. `__eq__` compares the rest."""
        sample = self.scales.flat[:: self.scales.size // HASHED_SCALES + 1]
        layout = self.limits, self.axis, self.block_size, self.scales.shape
        return self.storage, self.expressed, layout, sample.astype(np.float64).tobytes()

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Quantized) or self._key() != other._key():
            return self is other
        if self.is_per_tensor:
            return bool(self.zero_points == other.zero_points)
        return all(
            np.array_equal(self.scales[chunk], other.scales[chunk], equal_nan=True)
            and np.array_equal(self.zero_points[chunk], other.zero_points[chunk])
            for chunk in row_chunks(self.scales.shape)
        )

    __hash__ = Type.__hash__

    def __str__(self) -> str:
        head = self.storage.name.replace("ui", "u")
        if self.limits != self.storage.limits:
            head += f"<{self.limits[0]}:{self.limits[1]}>"
        head += f":{self.expressed}"
        if self.block_size:
            sizes = [1] * (self.scales.ndim - 1) + [self.block_size]
            head += ":{" + ", ".join(f"{axis}:{size}" for axis, size in enumerate(sizes)) + "}"
        elif self.axis is not None:
            head += f":{self.axis}"
        parameters = _format_parameters(self.scales.tolist(), self.zero_points.tolist())
        return f"!quant.uniform<{head}, {parameters}>"


def row_chunks(shape: tuple[int, ...]) -> list[Any]:
    """Returns indices that cut an array into chunks of rows. Eight rows always pack into bytes."""
    rows = 8 * max(CHUNK // (8 * math.prod(shape[1:]) or 1), 1)
    return [slice(start, start + rows) for start in range(0, shape[0], rows)] if shape else [...]


def _format_parameters(scales: Any, zero_points: Any) -> str:
    if isinstance(scales, list):
        return "{" + ",".join(map(_format_parameters, scales, zero_points)) + "}"
    scale = format_float(np.float64(scales))
    return f"{scale}:{zero_points}" if zero_points else scale


class Handle(Element):
    """A `resource` (variable, table) or `variant` (tensor list), and the types that it holds."""

    __slots__ = ("held", "kind")

    def __init__(self, kind: str, held: Iterable[Tensor] = ()) -> None:
        self.kind, self.held = kind, tuple(held)

    def __str__(self) -> str:
        held = f"<{', '.join(map(str, self.held))}>" if self.held else ""
        return f"!tf_type.{self.kind}{held}"


RESOURCE, VARIANT = Handle("resource"), Handle("variant")


class OpaqueType(Element):
    """A type that we do not model, kept as it was written."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


NONE = OpaqueType("none")


class Tensor(Type):
    """A tensor type. `shape` is None when even the rank is unknown."""

    __slots__ = ("element", "shape")
    __match_args__ = ("shape", "element")

    def __init__(self, shape: Iterable[MaybeDim] | None, element: Element) -> None:
        self.shape: Shape | None = None if shape is None else shape_of(shape)
        self.element = element

    @staticmethod
    def of(array: Array) -> Tensor:
        return Tensor(array.shape, element_of(array.dtype))

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def size(self) -> int | None:
        """Returns the number of elements, if the shape is static."""
        return None if self.shape is None else shape_size(self.shape)

    def with_shape(self, shape: Iterable[MaybeDim] | None) -> Tensor:
        return Tensor(shape, self.element)

    def with_element(self, element: Element) -> Tensor:
        return Tensor(self.shape, element)

    def __eq__(self, other: object) -> bool:
        """Compares fields directly, since no comparison is made more often."""
        if not isinstance(other, Tensor) or self.shape != other.shape:
            return False
        return self.element is other.element or self.element == other.element

    def __hash__(self) -> int:
        return hash((self.shape, self.element))

    def __str__(self) -> str:
        if self.shape is None:
            return f"tensor<*x{self.element}>"
        sizes = "".join("?x" if size is None else f"{size}x" for size in self.shape)
        return f"tensor<{sizes}{self.element}>"


class FunctionType(Type):
    __slots__ = ("inputs", "results")

    def __init__(self, inputs: Iterable[Type], results: Iterable[Type]) -> None:
        self.inputs, self.results = tuple(inputs), tuple(results)

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        if len(self.results) != 1 or isinstance(self.results[0], FunctionType):
            results = f"({results})"
        return f"({', '.join(map(str, self.inputs))}) -> {results}"


def shape_of(sizes: Iterable[MaybeDim]) -> Shape:
    """Returns the sizes without their symbols, which mean nothing once a type is copied."""
    shape: tuple[Any, ...] = tuple(sizes)
    if Dim in map(type, shape):
        return tuple(None if isinstance(size, Dim) else size for size in shape)
    return shape


def shape_size(shape: Iterable[int | None]) -> int | None:
    sizes = tuple(shape)
    return None if None in sizes else math.prod(sizes)  # type: ignore[arg-type]


def shapes_agree(a: Shape | None, b: Shape | None) -> bool:
    """Returns whether one array could have both shapes."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b))


def merge_shapes(a: Shape | None, b: Shape | None) -> Shape | None:
    """Returns all that is known of an array that has both shapes."""
    if a is None or b is None:
        return b if a is None else a
    if not shapes_agree(a, b):
        raise ValueError(f"shapes {format_shape(a)} and {format_shape(b)} do not agree")
    return tuple(y if x is None else x for x, y in zip(a, b))


def join_shapes(a: Shape | None, b: Shape | None) -> Shape | None:
    """Returns what is known of an array that has either shape."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b))


def format_shape(shape: MaybeDims | None) -> str:
    """Formats a shape as users type it after `--input`, in brackets: [?,49,10]."""
    if shape is None:
        return "[*]"
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"
