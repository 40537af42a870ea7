"""FarmHash's Fingerprint64, by which TensorFlow sorts the inputs and outputs of a signature.

Arithmetic is modulo 2⁶⁴. Python's integers do not wrap, so each right shift reduces first.
"""

from __future__ import annotations

import struct

_WORD = 1 << 64
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def fingerprint64(data: bytes) -> int:
    by_length = _short if len(data) <= 16 else _medium if len(data) <= 64 else _long
    return by_length(data) % _WORD


def _short(data: bytes) -> int:
    size, factor = len(data), _K2 + 2 * len(data)
    width = 8 if size >= 8 else 4
    head, tail = (int.from_bytes(part, "little") for part in (data[:width], data[-width:]))
    if size >= 8:
        head += _K2
        return _pair(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _pair(size + 8 * head, tail, factor)
    if size == 0:
        return _K2
    return _fold((data[0] + 256 * data[size // 2]) * _K2 ^ (size + 4 * data[-1]) * _K0) * _K2


def _medium(data: bytes) -> int:
    factor, is_one_round = _K2 + 2 * len(data), len(data) <= 32
    a, b, d, c = struct.unpack("<4Q", data[:16] + data[-16:])
    a, c = a * (_K1 if is_one_round else _K2), c * factor
    left = _rotate(a + b, 43) + _rotate(c, 30) + d * _K2
    first = _pair(left, a + _rotate(b + _K2, 18) + c, factor)
    if is_one_round:
        return first
    e, f, g, h = struct.unpack("<4Q", data[16:32] + data[-32:-16])
    e, g, h = e * factor, (left + g) * factor, (first + h) * factor
    return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


def _long(data: bytes) -> int:
    """Mixes in blocks of 64 bytes. The last one is the end of `data`, and may overlap."""
    x, y = 81 * _K2 + int.from_bytes(data[:8], "little"), 81 * _K1 + 113
    z = _fold(y * _K2 + 113) * _K2
    v0 = v1 = w0 = w1 = 0
    factor, weight, last = _K1, 1, len(data) - 64
    for start in (*range(0, last, 64), last):
        if start == last:
            factor, weight = _K1 + 2 * (z % 256), 9
            w0 += (len(data) - 1) % 64
            v0, w0 = v0 + w0, v0 + 2 * w0
        words = struct.unpack_from("<8Q", data, start)
        x = (_rotate(x + y + v0 + words[1], 37) * factor) ^ (w1 * weight)
        y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(words[:4], v1 * factor, x + w0)
        w0, w1 = _absorb(words[4:], z + w1, y + words[2])
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _fold(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


def _absorb(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    second = _rotate(a + b + words[3], 21) + _rotate(total, 44) + a
    return (total + words[3]) % _WORD, second % _WORD


def _pair(a: int, b: int, factor: int) -> int:
    return _fold((b ^ _fold((a ^ b) * factor)) * factor) * factor


def _fold(x: int) -> int:
    x %= _WORD
    return x ^ x >> 47


def _rotate(x: int, bits: int) -> int:
    x %= _WORD
    return (x >> bits | x << 64 - bits) % _WORD
