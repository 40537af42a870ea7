"""Loops and branches. The exporter outlines their regions into subgraphs."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.dialects.func import Terminator
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel


class Yield(Terminator, name="tfl.yield"):
    pass


class While(common.Loop, TflOp, name="tfl.while"):
    kernel = Kernel(["1.15"])


class If(common.If, TflOp, name="tfl.if"):
    kernel = Kernel(["1.15"])
