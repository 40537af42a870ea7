"""File formats, as bytes. Nothing here knows the IR."""
