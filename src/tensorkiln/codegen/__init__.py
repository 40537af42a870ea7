"""C++ sources: a model for a microcontroller, and wrappers of TensorFlow's ops."""
