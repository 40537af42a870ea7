"""Functions that were applied to tensors between layers: keras.ops in Keras 3, tf.* in Keras 2.

Importing this registers them all.
"""

from tensorkiln.importers.keras.operations import (  # noqa: F401
    keras_nn,
    keras_ops,
    nodes,
    tf_functions,
    tf_image,
    tf_layers,
    tf_nn,
)
