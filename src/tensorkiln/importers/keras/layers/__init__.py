"""One family of layers a file. Importing this registers them all."""

from tensorkiln.importers.keras.layers import (  # noqa: F401
    activations,
    applications,
    attention,
    audio,
    categories,
    cells,
    contrast,
    convolution,
    core,
    images,
    merging,
    models,
    normalization,
    pooling,
    recurrent,
    reshaping,
    tfmot,
)
