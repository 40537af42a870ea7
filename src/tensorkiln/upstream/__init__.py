"""Passes that answer to TensorFlow's flags, and that `convert` does not run."""
