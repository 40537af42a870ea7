"""Limits that several passes keep to."""

XNNPACK_MAX_RANK = 6  # The default delegate claims some ops with more axes, then fails to load.
MAX_DUPLICATED = 1024  # Weights that other layers use too are copied only up to this many.
