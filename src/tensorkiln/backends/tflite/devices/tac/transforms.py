"""Upstream's device transforms: the rewrites that its profiles prefer, as passes."""

from __future__ import annotations

from tensorkiln.backends.tflite.devices.files import UPSTREAM, find_targets
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.ir import Module
from tensorkiln.rewrite import register_pass


@register_pass("tfl-device-transform-gpu")
def transform_for_gpu(module: Module) -> None:
    """Rewrite pack, split, sub, slice, concatenation and dense layers as upstream's GPU prefers."""
    fit(module, *find_targets(["gpu"], UPSTREAM))


@register_pass("tfl-device-transform-nnapi")
def transform_for_nnapi(module: Module) -> None:
    """Rewrite pack, squared_difference and mean as upstream's NNAPI prefers."""
    fit(module, *find_targets(["nnapi"], UPSTREAM))
