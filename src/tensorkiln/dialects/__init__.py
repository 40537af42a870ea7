"""The ops, one class each. Importing a dialect registers its ops."""

import importlib
import pkgutil


def load_all() -> None:
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(found.name)
