"""Numbers and arrays of them, to and from MLIR's literals. Bad literals raise ValueError."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from tensorkiln.ir import BOOL, Array, Scalar, unsplat
from tensorkiln.ir.floats import format_float
from tensorkiln.text.scanner import STRING, to_integer, unquote

LONGEST_LIST = 100  # Elements. Larger arrays print as hexadecimal bytes, as in MLIR.

_COMMENT = re.compile(r"//[^\n]*")
_NOT_STRUCTURE = re.compile(r"[^\[\],]+")
_PAIR = re.compile(r"\([^()]*\)")
_SEPARATORS = str.maketrans("[](),", "     ")
_UNPRINTABLE = re.compile(rb"[^ !#-\[\]-~]")
_BOOLEANS = {"true": 1, "false": 0}


def read_numbers(words: list[str], element: Scalar) -> Array:
    """Reads a flat array. A float may be given by its bits; a complex number takes two words."""
    dtype = element.dtype
    if element.is_complex:
        return _read_floats(words, np.dtype(f"f{dtype.itemsize // 2}")).view(dtype)
    if element.is_float:
        return _read_floats(words, dtype)
    try:
        numbers = list(map(int, words))
    except ValueError:
        numbers = [_BOOLEANS[word] if word in _BOOLEANS else to_integer(word) for word in words]
    bits = 1 if element is BOOL else element.bits
    least = 0 if dtype.kind == "u" else -(2 ** (bits - 1))
    if numbers and not least <= min(numbers) <= max(numbers) < 2**bits:
        raise ValueError(f"a number is out of the range of {element}")
    return reinterpreted(np.array([number % 2**bits for number in numbers], np.uint64), element)


def _read_floats(words: list[str], dtype: np.dtype[Any]) -> Array:
    by_bits = {place: word for place, word in enumerate(words) if word.startswith("0x")}
    decimal = ["0" if word.startswith("0x") else word for word in words] if by_bits else words
    with np.errstate(over="ignore"):
        array = np.fromiter(map(float, decimal), np.float64).astype(dtype)
    for place, word in by_bits.items():
        if int(word, 16) >> 8 * dtype.itemsize:
            raise ValueError(f"{word} has too many bits")
        array.view(f"u{dtype.itemsize}")[place] = int(word, 16)
    return array


def reinterpreted(array: Array, element: Scalar) -> Array:
    """Wraps signless integers into `element`: 255 and -1 are the same i8, 15 and -1 the same i4."""
    distinct = unsplat(array).astype(element.dtype, copy=False)
    if spare := 8 * distinct.itemsize - element.bits:
        distinct = np.asarray(distinct << spare >> spare)
    return distinct if distinct.shape == array.shape else np.broadcast_to(distinct, array.shape)


def read_dense(literal: str, shape: tuple[int, ...], element: Scalar) -> Array:
    """Reads the contents of `dense<...>`. A splat fills the shape without taking memory."""
    if element.dtype == object:
        flat = np.array([unquote(word) for word in STRING.findall(literal)], object)
        literal = STRING.sub("0", literal)
    elif literal.startswith('"0x'):
        return read_bytes(bytes.fromhex(literal.strip()[3:-1]), shape, element)
    else:
        literal = _COMMENT.sub("", literal)
        flat = read_numbers(literal.translate(_SEPARATORS).split(), element)
    structure = _NOT_STRUCTURE.sub("", _PAIR.sub("", literal))
    if flat.size == 1 and not structure:
        return _filled(flat, shape)
    if flat.size != math.prod(shape):
        raise ValueError(f"it has {flat.size} elements, but its type has {math.prod(shape)}")
    if flat.size and structure != _nest([""] * flat.size, shape, ","):
        raise ValueError("its brackets do not follow the shape of its type")
    return flat.reshape(shape)


def read_bytes(data: bytes, shape: tuple[int, ...], element: Scalar) -> Array:
    size, width = math.prod(shape), element.dtype.itemsize
    if element is BOOL:
        flat = np.frombuffer(data, np.uint8)
        if len(data) != size and len(data) == (size + 7) // 8:  # Older MLIR packs eight a byte.
            flat = np.unpackbits(flat, count=size, bitorder="little")
        flat = flat != 0
    elif len(data) % width == 0:
        flat = reinterpreted(np.frombuffer(data, element.dtype), element)
    if len(data) % width or flat.size not in (1, size):
        raise ValueError(f"it has {len(data)} bytes, but its type has {size * width}")
    return _filled(flat, shape)


def _filled(flat: Array, shape: tuple[int, ...]) -> Array:
    if flat.size == math.prod(shape):
        return flat.reshape(shape)
    return np.broadcast_to(flat.reshape(()), shape)


def format_dense(array: Array, element: Scalar) -> str:
    if array.size == 0:
        return ""
    distinct = unsplat(array)
    if distinct.size == 1 or _is_uniform(distinct):
        return format_numbers(distinct.flat[:1], element)[0]
    if array.size > LONGEST_LIST and element is not BOOL and array.dtype != object:
        stored = array & (2**element.bits - 1) if element.bits < 8 else array
        return f'"0x{stored.tobytes().hex().upper()}"'
    return _nest(format_numbers(array.ravel(), element), array.shape, ", ")


def _is_uniform(array: Array) -> bool:
    if array.dtype == object:
        return len(set(array.flat)) == 1
    rows = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)  # Bits tell -0.0 from 0.0.
    return bool((rows[0] == rows[-1]).all() and (rows == rows[0]).all())


def _nest(words: list[str], shape: tuple[int, ...], comma: str) -> str:
    for size in reversed(shape):
        words = [f"[{comma.join(words[at : at + size])}]" for at in range(0, len(words), size)]
    return words[0]


def format_numbers(flat: Array, element: Scalar) -> list[str]:
    if flat.dtype == object:
        return [quote(item) for item in flat]
    if element.is_complex:
        return [f"({format_float(z.real)},{format_float(z.imag)})" for z in flat]
    if element.is_float:
        return list(map(format_float, flat))
    return [str(number).lower() for number in flat.tolist()]


def quote(text: str | bytes) -> str:
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return f'"{_UNPRINTABLE.sub(_escape, data).decode()}"'


def _escape(found: re.Match[bytes]) -> bytes:
    return b"\\\\" if found[0] == b"\\" else b"\\%02X" % found[0][0]
