"""From tf and tfl graphs to what the executor runs. runtime/lowering.py has their order."""
