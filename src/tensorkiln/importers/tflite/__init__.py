"""Reads a .tflite file as a module of tfl ops, with nothing lost."""

from tensorkiln.importers.tflite.model import import_tflite, import_tflite_bytes

__all__ = ["import_tflite", "import_tflite_bytes"]
