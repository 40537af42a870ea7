"""The values that stand where an op has no element: in padding, or as an empty set's extreme."""

from __future__ import annotations

from typing import Any

import numpy as np


def zero_of(dtype: np.dtype[Any]) -> Any:
    """Returns zero, or for strings the empty one."""
    return b"" if dtype.kind == "O" else 0


def finite_bounds_of(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return limits.min, limits.max


def bounds_of(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Returns the least and the greatest value, which for floats are infinite."""
    return (-np.inf, np.inf) if dtype.kind == "f" else finite_bounds_of(dtype)
