"""Devices as data, the rewrites that fit a model to one, and the plan of what runs where."""
