"""Runs text decoders. `conversation` knows text and no engine; an engine knows only tokens."""
