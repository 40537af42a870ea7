"""The SavedModel back end: a folder that TensorFlow serves."""
