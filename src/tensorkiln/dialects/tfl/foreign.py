"""Ops whose meaning we do not know. They keep their declared types, and may have effects."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.stated import Stated
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.ir import Value


class Foreign(TflOp, Stated):
    arguments: list[Value]
    pure = False


class Custom(Foreign, name="tfl.custom"):
    """Runs on a kernel that the application registers."""

    custom_code: str
    custom_option: bytes = b""


class OtherBuiltin(Foreign, name="tfl.builtin", builtin=""):
    """A builtin that no class declares, or one used in a way that its class does not model."""

    builtin_code: str
    options_type: str | None = None
    builtin_options: dict[str, Any] | None = None

    def options(self) -> dict[str, Any]:
        return self.builtin_options or {}

    def __repr__(self) -> str:
        return super().__repr__().replace(self.name, self.builtin_code, 1)
