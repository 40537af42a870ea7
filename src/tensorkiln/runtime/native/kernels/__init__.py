"""Loops over views, each specialized to its shapes. They know nothing of ops."""
