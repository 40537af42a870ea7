"""`--prefer`, `--max-size` and `--max-ram`: what a file must fit in, and what makes one better."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorkiln.errors import VerificationError
from tensorkiln.quantize.options import QuantizationOptions, max_ram, max_size


class Goals(NamedTuple):
    prefers_speed: bool = False
    size: int | None = None
    ram: int | None = None

    @classmethod
    def of(cls, options: QuantizationOptions) -> Goals:
        return cls(options.get("prefer") == "speed", max_size(options), max_ram(options))

    @property
    def flags(self) -> str:
        limits = {"--max-size": self.size, "--max-ram": self.ram}
        return " and ".join(f"{flag} {limit:,}" for flag, limit in limits.items() if limit)

    def excess(self, size: int, ram: int | None) -> float:
        """Returns the greatest share of a limit that a file takes. Above 1, it does not fit."""
        return max(size / self.size if self.size else 0, ram / self.ram if ram and self.ram else 0)

    def require(self, size: int, measure_ram: Callable[[], int], advice: str) -> int | None:
        """Raises unless a finished file fits. Returns its RAM, if that has a limit."""
        ram = measure_ram() if self.ram else None
        if self.excess(size, ram) > 1:
            raise VerificationError(
                f"the file takes {footprint(size, ram)}, which does not meet {self.flags}.\n"
                f"Nothing was written. {advice}"
            )
        return ram


def footprint(size: int, ram: int | None) -> str:
    return f"{size:,} bytes" + (f" and {ram:,} bytes of RAM" if ram else "")
