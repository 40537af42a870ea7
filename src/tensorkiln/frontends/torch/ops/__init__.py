"""The translation of each PyTorch op, one family to a file. `registry.py` says how to add one."""

from tensorkiln.frontends.torch.ops import (  # noqa: F401
    activations,
    arrays,
    attention,
    control_flow,
    convolution,
    creation,
    elementwise,
    indexing,
    matmul,
    norms,
    numbers,
    pooling,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    spectral,
    views,
)
