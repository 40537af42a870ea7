"""Runs text decoders. `conversation` knows text and no engine; `engines` know only tokens."""
