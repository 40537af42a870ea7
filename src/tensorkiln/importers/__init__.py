"""Readers that turn model files into modules."""
