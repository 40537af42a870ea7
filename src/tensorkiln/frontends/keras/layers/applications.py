"""Layers that only keras.applications defines."""

from __future__ import annotations

from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates


@translates("LayerScale", build=lambda layer: layer.declare(gamma=True))
def layer_scale(layer: Layer, x: Expr) -> Expr:
    layer.disregard("init_values")
    return x * layer.weight("gamma", (layer["projection_dim"],))


@translates("StochasticDepth")
def stochastic_depth(layer: Layer, x: Expr) -> Expr:
    layer.disregard("drop_path_rate")
    return x


@translates("CustomScaleLayer")
def scaled_residual(layer: Layer, inputs: list[Expr]) -> Expr:
    shortcut, residual = inputs
    scaled: Expr = residual * layer["scale"]
    return shortcut + scaled
