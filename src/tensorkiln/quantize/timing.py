"""Times several models against each other on a machine that has other work."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

ROUNDS, TURN_SECONDS = (3, 15), 0.003
SECONDS_EACH = 0.5  # Past this, a slow model gets no more than the least number of rounds.


def least_seconds(
    calls: Sequence[Callable[[], object]], clock: Callable[[], float] = time.thread_time
) -> list[float]:
    """Returns each call's least time over several rounds.

    The calls take turns, so that a slow spell hits all alike. The thread's CPU time leaves out
    the time that other programs took.
    """
    least, began = [math.inf] * len(calls), clock()
    for done in range(ROUNDS[1]):
        if done >= ROUNDS[0] and clock() - began > SECONDS_EACH * len(calls):
            break
        for place, call in enumerate(calls):
            started, count = clock(), 0
            while (spent := clock() - started) < TURN_SECONDS:
                call()
                count += 1
            least[place] = min(least[place], spent / count if count else math.inf)
    return least
