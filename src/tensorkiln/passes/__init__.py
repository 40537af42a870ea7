"""Transformations of a module, each registered under its flag name."""

import importlib
import pkgutil


def load_all() -> None:
    """Import every pass. A conversion imports only those that it runs."""
    for found in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(found.name)
