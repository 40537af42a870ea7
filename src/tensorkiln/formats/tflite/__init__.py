"""The bytes of a .tflite file, to and from dicts that mirror its schema."""
