"""Layer translators, one family a file. Importing this package registers them all."""

from tensorkiln.frontends.keras.layers import (
    activations,  # noqa: F401
    applications,  # noqa: F401
    attention,  # noqa: F401
    audio,  # noqa: F401
    categories,  # noqa: F401
    cells,  # noqa: F401
    contrast,  # noqa: F401
    convolution,  # noqa: F401
    core,  # noqa: F401
    images,  # noqa: F401
    merging,  # noqa: F401
    models,  # noqa: F401
    normalization,  # noqa: F401
    pooling,  # noqa: F401
    recurrent,  # noqa: F401
    reshaping,  # noqa: F401
    tfmot,  # noqa: F401
)
