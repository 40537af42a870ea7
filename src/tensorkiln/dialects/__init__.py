"""The ops, one class each. Importing a dialect registers its ops."""

import importlib


def load_all() -> None:
    import pkgutil  # Most conversions import only the dialects that they use.

    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(found.name)
