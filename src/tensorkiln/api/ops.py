"""TensorFlow's ops, for use in a composite: `ops.MatMul(x, w, transpose_b=True)`.

Each is named as in `tf.raw_ops`, and takes its operands in order and its attributes by keyword.
An imported name would hide the op of that name, as `Any` would.
"""

from __future__ import annotations

import typing
from collections import abc

import numpy as np

from tensorkiln.dialects import builder as _builder
from tensorkiln.ir import OPS as _OPS
from tensorkiln.ir import element_of as _element_of


def __getattr__(name: str) -> abc.Callable[..., typing.Any]:
    if f"tf.{name}" not in _OPS:
        raise AttributeError(f"there is no op named {name}; docs/ops.md lists them")

    def build(*operands: typing.Any, **attributes: typing.Any) -> typing.Any:
        named = {key: _attribute(value) for key, value in attributes.items()}
        results = _builder.results(_OPS[f"tf.{name}"], *map(_operand, operands), **named)
        return results[0] if len(results) == 1 else results

    return build


def _operand(given: typing.Any) -> typing.Any:
    """Narrows float64, which is NumPy's default, to the float32 that models hold."""
    is_double = isinstance(given, np.ndarray | np.generic) and given.dtype == np.float64
    return given.astype(np.float32) if is_double else given


def _attribute(given: typing.Any) -> typing.Any:
    return _element_of(np.dtype(given)) if isinstance(given, np.dtype | type) else given
