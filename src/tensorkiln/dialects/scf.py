"""Branches and loops on scalars. Definitions of ops use them, and expand them away."""

from __future__ import annotations

from tensorkiln.dialects.func import Terminator
from tensorkiln.dialects.stated import Stated
from tensorkiln.ir import Region, Value


class Yield(Terminator, name="scf.yield"): ...


class If(Stated, name="scf.if"):
    condition: Value
    then: Region
    otherwise: Region


class For(Stated, name="scf.for"):
    """The body takes the index, then the carried values."""

    start: Value
    stop: Value
    step: Value
    initial: list[Value]
    body: Region
