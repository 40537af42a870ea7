"""Calls, loops and branches."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.dialects.func import Terminator


class Yield(Terminator, name="tf.Yield"):
    pass


class WhileRegion(common.Loop, name="tf.WhileRegion"):
    pass


class IfRegion(common.If, name="tf.IfRegion"):
    pass


class CaseRegion(common.Case, name="tf.CaseRegion"):
    pass
