"""Functions that were applied to tensors between layers: keras.ops in Keras 3, tf.* in Keras 2.

Importing this registers them all.
"""

from tensorkiln.frontends.keras.operations import (
    keras_nn,  # noqa: F401
    keras_ops,  # noqa: F401
    nodes,  # noqa: F401
    tf_functions,  # noqa: F401
    tf_image,  # noqa: F401
    tf_layers,  # noqa: F401
    tf_nn,  # noqa: F401
)
