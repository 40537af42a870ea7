"""Our own composites: the TensorFlow ops that no builtin computes, one family a file."""

from tensorkiln.passes.composites.library import (  # noqa: F401
    arithmetic,
    audio,
    colors,
    detection,
    einsum,
    elementary,
    fourier,
    linear_algebra,
    matrices,
    patches,
    resampling,
    segments,
    sparse,
    special,
    statistics,
    warping,
)
from tensorkiln.passes.composites.library.registry import LIBRARY

__all__ = ["LIBRARY"]
