"""The bytes of files. Nothing here knows the IR."""
