"""Concatenates concurrent requests along axis 0, runs them as one, and splits the answers.

There is no thread of its own. The request that opens a batch leads it: it waits for others until
the batch is full or the time is up, then for its turn, and runs it for all.
"""

from __future__ import annotations

import queue
from collections.abc import Callable, Hashable, Mapping, Sequence
from threading import Condition, Lock
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.errors import DataError, ModelError, TensorkilnError, UsageError
from tensorkiln.ir import Array, attribute_key, format_shape


class QueueFull(TensorkilnError, queue.Full):
    """The request was not run, and may be sent again."""


class Limits(NamedTuple):
    sizes: tuple[int, ...]  # A batch is padded up to one of these numbers of rows.
    timeout: float  # Seconds that a request waits for company.
    max_queued: int  # Requests that have not started.
    parallel: int = 1  # Batches that run at once.

    @classmethod
    def of(
        cls,
        largest: int,
        allowed: Sequence[int],
        timeout: float,
        max_queued: int,
        parallel: int = 1,
    ) -> Limits:
        """Checks the limits. Each size is compiled for, so the default is the powers of two."""
        if min(largest, max_queued, parallel) < 1 or not 0 <= timeout <= 3600:
            raise UsageError(
                "the maximum batch size and the length of the queue must be at least 1, "
                "and the timeout from 0 to 3600 seconds"
            )
        sizes = tuple(allowed) or (*(1 << n for n in range((largest - 1).bit_length())), largest)
        if sizes[0] < 1 or sizes[-1] != largest or list(sizes) != sorted(set(sizes)):
            raise UsageError(
                f"the allowed batch sizes must rise from at least 1 to the maximum, {largest}; "
                f"they are {list(sizes)}"
            )
        return cls(sizes, timeout, max_queued, parallel)

    @classmethod
    def of_op(cls, attributes: Mapping[str, Any]) -> Limits:
        """Reads a `tf.BatchFunction`'s. With splitting on, its sizes may end below its maximum."""
        largest, allowed = attributes["max_batch_size"], attributes.get("allowed_batch_sizes", ())
        queued = largest * attributes.get("max_enqueued_batches", 10)
        timeout = attributes["batch_timeout_micros"] / 1e6
        parallel = max(attributes.get("num_batch_threads", 1), 1)
        try:
            return cls.of(max(allowed, default=largest), allowed, timeout, queued, parallel)
        except UsageError as error:
            raise ModelError(f"in its BatchFunction, {error}") from None


class _Request:
    __slots__ = ("answer", "arrays", "done", "rows")

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays, self.rows = arrays, len(arrays[0])
        self.answer: list[Array] | Exception | None = None
        self.done = Lock()
        self.done.acquire()


class _Batch:
    __slots__ = ("is_due", "requests", "rows")

    def __init__(self) -> None:
        self.requests: list[_Request] = []
        self.rows, self.is_due = 0, False


class Batcher:
    """`function` takes arrays with rows, then any that a whole batch shares. It gives rows."""

    def __init__(self, function: Callable[..., list[Array]], limits: Limits) -> None:
        self._function, self._limits = function, limits
        self._changed = Condition(Lock())
        self._open: dict[Hashable, _Batch] = {}  # By the shapes of rows, and what they share.
        self._waiting: list[_Batch] = []  # Oldest first.
        self._running = 0
        self._is_closed = False

    @property
    def queued(self) -> int:
        return sum(len(batch.requests) for batch in self._waiting)

    def __call__(self, arrays: Sequence[Array], shared: Sequence[Any] = ()) -> list[Array]:
        """Runs a request, in parts if it has more rows than a batch."""
        if len({array.shape[:1] for array in arrays}) != 1 or arrays[0].shape[:1] in ((), (0,)):
            shapes = ", ".join(format_shape(array.shape) for array in arrays)
            raise DataError(f"a request's inputs need the same rows, at least one; it has {shapes}")
        largest, rows = self._limits.sizes[-1], len(arrays[0])
        if rows > largest:
            starts = range(0, rows, largest)
            parts = [self([x[start : start + largest] for x in arrays], shared) for start in starts]
            return [np.concatenate(column) for column in zip(*parts)]
        request, kind = _Request(arrays), (*(x.shape[1:] for x in arrays), attribute_key(shared))
        batch = self._join(request, kind)
        if batch.requests[0] is request:
            self._lead(batch, kind, shared)
        request.done.acquire()
        if request.answer is None:  # Its leader was interrupted.
            return self(arrays, shared)
        if isinstance(request.answer, Exception):
            raise request.answer
        return request.answer

    def close(self) -> None:
        """Refuses new requests, runs the others without delay, and returns when all have run."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self._waiting or self._running))

    def _join(self, request: _Request, kind: Hashable) -> _Batch:
        largest = self._limits.sizes[-1]
        with self._changed:
            if self._is_closed:
                raise UsageError("the batcher is closed")
            if self.queued >= self._limits.max_queued:
                raise QueueFull(f"{self.queued} requests are waiting already; try again later")
            batch = self._open.get(kind)
            if batch is None or batch.rows + request.rows > largest:
                if batch is not None:
                    self._mark_due(batch)
                batch = self._open[kind] = _Batch()
                self._waiting.append(batch)
            batch.requests.append(request)
            batch.rows += request.rows
            if batch.rows == largest:
                self._mark_due(batch)
            return batch

    def _mark_due(self, batch: _Batch) -> None:
        batch.is_due = True
        self._changed.notify_all()

    def _lead(self, batch: _Batch, kind: Hashable, shared: Sequence[Any]) -> None:
        def has_turn() -> bool:
            is_next = next(each for each in self._waiting if each.is_due) is batch
            return is_next and self._running < self._limits.parallel

        started = False
        try:
            with self._changed:
                try:
                    self._changed.wait_for(
                        lambda: batch.is_due or self._is_closed, self._limits.timeout
                    )
                    batch.is_due = True
                    self._changed.wait_for(has_turn)  # Others may still join meanwhile.
                    self._running, started = self._running + 1, True
                finally:
                    self._waiting.remove(batch)
                    if self._open.get(kind) is batch:
                        del self._open[kind]
                    self._changed.notify_all()
            self._answer(batch.requests, shared)
        finally:
            with self._changed:
                self._running -= started
                self._changed.notify_all()
            for request in batch.requests:
                request.done.release()

    def _answer(self, requests: list[_Request], shared: Sequence[Any]) -> None:
        """Runs a batch. If it fails, each request runs alone, so only the one at fault fails."""
        try:
            outputs = self._run(requests, shared)
        except Exception as error:
            if len(requests) == 1:
                requests[0].answer = error
                return
            for request in requests:
                self._answer([request], shared)
            return
        start = 0
        for request in requests:
            request.answer = [x[start : start + request.rows].copy() for x in outputs]
            start += request.rows

    def _run(self, requests: list[_Request], shared: Sequence[Any]) -> list[Array]:
        """Runs the requests as one, padded with the first row, which is known to be valid."""
        rows = sum(request.rows for request in requests)
        size = next(size for size in self._limits.sizes if size >= rows)
        columns = zip(*(request.arrays for request in requests))
        batch = [np.concatenate([*parts, *[parts[0][:1]] * (size - rows)]) for parts in columns]
        outputs = self._function(*batch, *shared)
        for output in outputs:
            if output.shape[:1] != (size,):
                raise ModelError(
                    f"it cannot be batched: for {size} rows, "
                    f"it gives an output of shape {format_shape(output.shape)}"
                )
        return outputs
