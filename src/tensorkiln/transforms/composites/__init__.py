"""Ops that are defined in terms of others: by our library, by plugins, or in MLIR text."""
