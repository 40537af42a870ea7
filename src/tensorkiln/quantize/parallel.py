"""Work on a stream of samples, in this process or on any executor, with the same result."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from tensorkiln.errors import DataError, UsageError
from tensorkiln.runtime.values import Arrays

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Result = TypeVar("Result")

# Batches are cut by the data alone and their results are taken in order, so that sums of floats
# and the state of a stateful model do not depend on who did the work.
BATCH_SAMPLES, BATCH_BYTES = 256, 1 << 24
BATCHES_IN_FLIGHT = 16
CONNECT_SECONDS, POLL_SECONDS = 10, 1
DELAY = 1  # Seconds before progress is shown.

# The Dask clients that have had a worker. An adaptive cluster may take long to start its first.
_STAFFED: WeakSet[Any] = WeakSet()


def progress(
    label: str, total: int | None, items: Iterable[Any] | None = None, unit: str = "samples"
) -> Any:
    """Returns a bar that a terminal shows once the work has taken a while. It needs a `label`."""
    from tqdm import tqdm

    hidden = None if label else True
    return tqdm(items, label, total, leave=False, unit=f" {unit}", delay=DELAY, disable=hidden)


def map_batches(
    work: Callable[[Iterable[Arrays]], Result],
    samples: Iterable[Arrays],
    executor: Executor | None = None,
    label: str = "",
    total: int | None = None,
) -> Iterator[Result]:
    """Yields `work` of each batch. In this process, progress moves with each sample."""
    with progress(label, total) as bar:
        pending: deque[tuple[Future[Result], int]] = deque()

        def counted(batch: list[Arrays]) -> Iterator[Arrays]:
            for sample in batch:
                yield sample
                bar.update()

        def oldest() -> Result:
            future, size = pending.popleft()
            result = _result(future, executor)
            bar.update(size)
            return result

        for batch in _batches(samples):
            if executor is None:
                yield work(counted(batch))
                continue
            pending.append((executor.submit(work, batch), len(batch)))
            if len(pending) >= BATCHES_IN_FLIGHT:
                yield oldest()
        while pending:
            yield oldest()


def _result(future: Future[Result], executor: Executor | None) -> Result:
    """Waits for `future`. Dask itself would wait for ever on a cluster that has no worker left."""
    from concurrent.futures import wait

    client: Any = getattr(executor, "_client", None)  # Dask's executor has no public way to it.
    while hasattr(client, "wait_for_workers"):
        if client not in _STAFFED and client.nthreads():
            _STAFFED.add(client)
        if wait([future], POLL_SECONDS).done:
            break
        if client in _STAFFED:
            _await_worker(client, "has lost every worker; its log tells why")
    return future.result()


def _await_worker(client: Any, complaint: str) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_SECONDS)
    except OSError:  # A timeout is one.
        raise DataError(f"the Dask cluster at {client.scheduler.address} {complaint}") from None
    _STAFFED.add(client)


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
    """Connects to the Dask scheduler at `address`. Its workers need tensorkiln installed."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'tensorkiln[cluster]'") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        _await_worker(client, "has no workers; start one")
        yield client.get_executor(pure=False)
