"""Loops and branches. The exporter outlines their regions into subgraphs."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.dialects.func import Terminator
from tensorkiln.dialects.tfl.base import TflOp


class Yield(Terminator, name="tfl.yield"):
    pass


class While(common.Loop, TflOp, name="tfl.while", builtin="WHILE"):
    pass


class If(common.If, TflOp, name="tfl.if", builtin="IF"):
    pass
