"""Our own composites: the TensorFlow ops that no builtin computes, one family a file."""

from tensorkiln.passes.composites.library import (  # noqa: F401
    arithmetic,
    audio,
    colors,
    ctc,
    decompositions,
    detection,
    einsum,
    elementary,
    fourier,
    gradients,
    linear_algebra,
    matrices,
    patches,
    resampling,
    segments,
    sparse,
    special,
    stateless_random,
    statistics,
    warping,
    window_gradients,
)
from tensorkiln.passes.composites.library.registry import LIBRARY

__all__ = ["LIBRARY"]
