"""An on-device model compiler. The names in `__all__` are its whole public interface."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tensorkiln.errors import (
    DataError,
    InternalError,
    ModelError,
    TensorkilnError,
    TensorkilnWarning,
    UsageError,
    VerificationError,
)

if TYPE_CHECKING:
    from tensorkiln import lite
    from tensorkiln.api import ops
    from tensorkiln.api.chatting import chat
    from tensorkiln.api.comparison import compare
    from tensorkiln.api.conversion import convert
    from tensorkiln.api.inspection import inspect
    from tensorkiln.api.loading import load
    from tensorkiln.frontends.huggingface.families import family
    from tensorkiln.transforms.composites.plugins import composite

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "InternalError",
    "ModelError",
    "TensorkilnError",
    "TensorkilnWarning",
    "UsageError",
    "VerificationError",
    "chat",
    "compare",
    "composite",
    "convert",
    "family",
    "inspect",
    "lite",
    "load",
    "ops",
]

# Each is imported on first use, so that `import tensorkiln` costs nothing.
_MODULES = {"lite": "lite", "ops": "api.ops"}
_HOMES = {
    "chat": "api.chatting",
    "compare": "api.comparison",
    "composite": "transforms.composites.plugins",
    "convert": "api.conversion",
    "family": "frontends.huggingface.families",
    "inspect": "api.inspection",
    "load": "api.loading",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"tensorkiln.{_MODULES[name]}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorkiln' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tensorkiln.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
