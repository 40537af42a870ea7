"""Passes that lower tf and tfl graphs for the executor. runtime/lowering.py has their order."""
