"""A message in place of a silent death, when a damaged model crashes LiteRT or HDF5."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from functools import cache
from typing import Any

FATAL = "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP"
CULPRITS = {
    "ai_edge_litert": "LiteRT crashed ({}) while it ran the model. The model is damaged, or holds "
    "an op that LiteRT mishandles. Export it again, or convert it with --no-verify.",
    "h5py": "HDF5 crashed ({}) while it read the model, which is damaged. Copy or save it again.",
}
OTHER = "a library crashed ({}). The model may be damaged, or have changed while it was read."


@cache  # The handler has to outlive the call.
def report_crashes() -> Any:
    """Sets a signal handler through C, since Python's run only once native code returns."""
    stderr = os.dup(2)  # LiteRT runs with stderr silenced.

    def report(number: int) -> None:
        try:
            caller = sys._getframe().f_back
            package = caller.f_globals["__name__"].partition(".")[0] if caller else ""
            message = CULPRITS.get(package, OTHER).format(signal.Signals(number).name)
            os.write(stderr, f"tensorkiln: {message}\n".encode())
        finally:
            os._exit(1)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(report)
    for name in FATAL:
        ctypes.CDLL(None).signal(getattr(signal, name), handler)
    return handler
