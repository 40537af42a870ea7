"""Writes a module of tfl ops as a .tflite file."""

from tensorkiln.exporters.tflite.model import TfliteFile, export_tflite

__all__ = ["TfliteFile", "export_tflite"]
