"""Our own composites: the TensorFlow ops that no builtin computes, one family a file."""

import importlib
import pkgutil

from tensorkiln.passes.composites.library.registry import LIBRARY

__all__ = ["LIBRARY"]

for _family in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
