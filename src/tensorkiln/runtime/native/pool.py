"""Workers that live in native code, where they spin briefly and then sleep. See pool.ll.

They sleep on CPython's own locks, which every platform has and which need no GIL.
"""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache
from pathlib import Path

import numpy as np

from tensorkiln.runtime.native.image import pages
from tensorkiln.runtime.native.llvm import Loaded, host

_WORDS = 16  # Of a row, which is a pair of cache lines.
_HEADER_ROWS = 2  # Of %Pool. Then each %Seat has a row.
_LOCK = 2  # The word of a seat that holds its lock.
_PAUSES = {
    "x86": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
    "arm64": "call void @llvm.aarch64.hint(i32 1)",
}
_POINTER = ctypes.c_void_p


@cache
def pool_of(threads: int) -> int:
    """Returns the address of the process's pool of this size, in which the caller is one thread."""
    code, python = _code(), ctypes.pythonapi
    rows = pages((_HEADER_ROWS + threads) * _WORDS * 8).view(np.uint64).reshape(-1, _WORDS)
    wait, wake = (
        ctypes.cast(function, _POINTER).value or 0
        for function in (python.PyThread_acquire_lock_timed, python.PyThread_release_lock)
    )
    rows[0, :4] = code.address("split"), threads, wait, wake
    rows[_HEADER_ROWS:, _LOCK] = [_held_lock() for _ in range(threads)]
    python.Py_IncRef(ctypes.py_object((code, rows)))  # Workers use these even as Python exits.
    serve = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int64)(code.address("serve"))
    for seat in range(1, threads):
        arguments = rows.ctypes.data, seat
        threading.Thread(target=serve, args=arguments, name="tensorkiln", daemon=True).start()
    return rows.ctypes.data


@cache
def _code() -> Loaded:
    pause = next((text for name, text in _PAUSES.items() if host().triple.startswith(name)), "")
    text = Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
    return Loaded(host().compile(text.replace("; PAUSE", pause)))


def _held_lock() -> int:
    python, flag = ctypes.pythonapi, ctypes.c_int
    allocate = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", python))
    acquire = ctypes.PYFUNCTYPE(flag, _POINTER, flag)(("PyThread_acquire_lock", python))
    lock: int = allocate()
    acquire(lock, False)
    return lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool_of.cache_clear)  # A child has none of the workers.
