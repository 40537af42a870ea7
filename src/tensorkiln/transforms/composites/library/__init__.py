"""Our own composites: the TensorFlow ops that no builtin computes, one family a file."""

from tensorkiln.transforms.composites.library import (
    arithmetic,  # noqa: F401
    audio,  # noqa: F401
    colors,  # noqa: F401
    ctc,  # noqa: F401
    decompositions,  # noqa: F401
    detection,  # noqa: F401
    einsum,  # noqa: F401
    elementary,  # noqa: F401
    fourier,  # noqa: F401
    gradients,  # noqa: F401
    linear_algebra,  # noqa: F401
    matrices,  # noqa: F401
    patches,  # noqa: F401
    resampling,  # noqa: F401
    segments,  # noqa: F401
    sparse,  # noqa: F401
    special,  # noqa: F401
    stateless_random,  # noqa: F401
    statistics,  # noqa: F401
    warping,  # noqa: F401
    window_gradients,  # noqa: F401
)
from tensorkiln.transforms.composites.library.registry import LIBRARY

__all__ = ["LIBRARY"]
