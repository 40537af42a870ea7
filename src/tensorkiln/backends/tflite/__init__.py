"""The .tflite back end: its writer, its devices and its quantized forms."""
