"""Where the time of a model goes, op by op."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from tensorkiln.ir import Array, Op
from tensorkiln.runtime.kernels import Kernel

if TYPE_CHECKING:
    from tensorkiln.runtime.native.program import Program

Group = tuple[str, tuple[Op, ...], bool]  # A kernel's kind, its ops, and whether it is native.


class Profile:
    """An executor that is given one wraps its kernels in it."""

    def __init__(self) -> None:
        self.seconds: dict[Group, list[float]] = defaultdict(list)  # Of each run.

    def of_native(self, program: Program) -> Kernel:
        def run(*arrays: Array) -> list[Array]:
            for kind, ops, seconds in program.profile(*arrays):
                self.seconds[kind, ops, True].append(seconds)
            return program(*arrays)

        return run

    def of_fallback(self, op: Op, kernel: Kernel) -> Kernel:
        def run(*arguments: Any) -> list[Any]:
            started = time.perf_counter()
            results = kernel(*arguments)
            self.seconds[op.name, (op,), False].append(time.perf_counter() - started)
            return results

        return run
