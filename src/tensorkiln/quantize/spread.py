"""Work on a stream of samples, in this process or on any executor, with the same result."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from tensorkiln.errors import DataError, UsageError
from tensorkiln.runtime.values import Arrays

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Result = TypeVar("Result")

# Batches are cut by the data alone and their results are taken in order, so that sums of floats
# and the state of a stateful model do not depend on who did the work.
BATCH_SAMPLES, BATCH_BYTES = 256, 1 << 24
BATCHES_IN_FLIGHT = 16
CONNECT_SECONDS = 10


def map_batches(
    work: Callable[[list[Arrays]], Result],
    samples: Iterable[Arrays],
    executor: Executor | None = None,
    label: str = "",
    total: int | None = None,
) -> Iterator[Result]:
    """`work` on each batch. With a `label`, a terminal shows progress if it takes a while."""
    from tqdm import tqdm

    hidden = None if label else True
    with tqdm(
        desc=label, total=total, unit=" samples", leave=False, delay=1, disable=hidden
    ) as bar:
        pending: deque[tuple[Future[Result], int]] = deque()

        def oldest() -> Result:
            future, size = pending.popleft()
            result = future.result()
            bar.update(size)
            return result

        for batch in _batches(samples):
            if executor is None:
                yield work(batch)
                bar.update(len(batch))
                continue
            pending.append((executor.submit(work, batch), len(batch)))
            if len(pending) >= BATCHES_IN_FLIGHT:
                yield oldest()
        while pending:
            yield oldest()


def _batches(samples: Iterable[Arrays]) -> Iterator[list[Arrays]]:
    batch: list[Arrays] = []
    size = 0
    for sample in samples:
        # A generator may fill the same array again for its next sample.
        batch.append({name: array.copy() for name, array in sample.items()})
        size += sum(array.nbytes for array in sample.values())
        if len(batch) >= BATCH_SAMPLES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def executor_for(
    address: str | None, executor: Executor | None
) -> AbstractContextManager[Executor | None]:
    return cluster(address) if address else nullcontext(executor)


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """The Dask cluster whose scheduler is at `address`. Its workers need tensorkiln installed."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'tensorkiln[cluster]'") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise DataError(f"the Dask cluster at {address} has no workers; start one") from None
        yield client.get_executor(pure=False)
