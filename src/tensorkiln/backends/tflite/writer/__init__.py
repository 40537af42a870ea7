"""Writes a module of tfl ops as a .tflite file."""

from tensorkiln.backends.tflite.writer.model import TfliteFile, export_tflite

__all__ = ["TfliteFile", "export_tflite"]
