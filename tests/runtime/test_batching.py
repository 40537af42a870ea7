import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorkiln.errors import DataError, ModelError, UsageError
from tensorkiln.runtime.batching import Batcher, Limits

FOREVER = 60  # A timeout that no test reaches.


class Doubler:
    def __init__(self):
        self.shapes, self.gate = [], threading.Event()
        self.gate.set()

    def __call__(self, x):
        self.shapes.append(x.shape)
        self.gate.wait()
        if (x < 0).any():
            raise ModelError("negative")
        return [2 * x]


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def rows(*values):
    return [np.array(values)]


def until(condition):
    deadline = time.monotonic() + FOREVER
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_full_batch_runs_at_once_and_each_gets_its_own_rows(threads):
    model = Doubler()
    batcher = Batcher(model, Limits.of(4, (), FOREVER, 9))
    answers = threads.map(batcher, [rows(1), rows(2, 3), rows(4)])
    assert [x.tolist() for (x,) in answers] == [[2], [4, 6], [8]]
    assert model.shapes == [(4,)]


def test_after_the_timeout_a_batch_is_padded_to_an_allowed_size():
    model = Doubler()
    batcher = Batcher(model, Limits.of(6, (2, 6), 0.001, 9))
    for count in (1, 3, 7):
        assert batcher(rows(*range(count)))[0].tolist() == list(range(0, 2 * count, 2))
    assert model.shapes == [(2,), (6,), (6,), (2,)]


def test_one_bad_request_fails_alone(threads):
    batcher = Batcher(Doubler(), Limits.of(3, (), FOREVER, 9))
    good, bad, other = (threads.submit(batcher, rows(x)) for x in (1, -1, 3))
    assert (good.result()[0].tolist(), other.result()[0].tolist()) == ([2], [6])
    with pytest.raises(ModelError, match="negative"):
        bad.result()


def test_rows_of_other_shapes_are_not_batched(threads):
    model = Doubler()
    batcher = Batcher(model, Limits.of(2, (), FOREVER, 9))
    list(threads.map(batcher, [rows([1]), rows([1, 2]), rows([3]), rows([3, 4])]))
    assert sorted(model.shapes) == [(2, 1), (2, 2)]


def test_requests_that_share_other_values_are_not_batched(threads):
    batcher = Batcher(lambda x, factor: [x * factor], Limits.of(2, (), FOREVER, 9))
    answers = threads.map(lambda n: batcher(rows(1), [np.array(n)])[0].item(), [2, 3, 2, 3])
    assert list(answers) == [2, 3, 2, 3]


def test_a_full_queue_refuses_and_then_recovers(threads):
    model = Doubler()
    model.gate.clear()
    batcher = Batcher(model, Limits.of(1, (), 0, 2))
    calls = [threads.submit(batcher, rows(1))]
    try:
        until(lambda: model.shapes)
        calls += [threads.submit(batcher, rows(x)) for x in (2, 3)]
        until(lambda: batcher.queued == 2)
        with pytest.raises(queue.Full):
            batcher(rows(4))
    finally:
        model.gate.set()
    assert [call.result()[0].item() for call in calls] == [2, 4, 6]
    assert batcher(rows(4))[0].item() == 8


def test_closing_runs_what_waits_and_refuses_the_rest(threads):
    model = Doubler()
    batcher = Batcher(model, Limits.of(8, (), FOREVER, 9))
    waiting = threads.submit(batcher, rows(1))
    until(lambda: batcher.queued)
    batcher.close()
    assert model.shapes == [(1,)] and waiting.result()[0].item() == 2
    with pytest.raises(UsageError, match="closed"):
        batcher(rows(1))


def test_others_get_their_answers_when_the_leader_is_interrupted(threads):
    interrupts = [KeyboardInterrupt()]

    def model(x):
        if interrupts:
            raise interrupts.pop()
        return [x]

    batcher = Batcher(model, Limits.of(2, (), FOREVER, 9))
    leader = threads.submit(batcher, rows(1))
    until(lambda: batcher.queued)
    follower = threads.submit(batcher, rows(2))
    assert isinstance(leader.exception(), KeyboardInterrupt)
    assert batcher(rows(3))[0].item() == 3 and follower.result()[0].item() == 2


def test_many_requests_of_mixed_sizes_all_get_their_own_answers(threads):
    model = Doubler()
    batcher = Batcher(model, Limits.of(5, (), 0.0002, 99, parallel=2))
    requests = [[np.arange(n, n + 1 + n % 7)] for n in range(600)]
    for (request,), (answer,) in zip(requests, threads.map(batcher, requests)):
        np.testing.assert_array_equal(answer, 2 * request)
    assert set(model.shapes) <= {(1,), (2,), (4,), (5,)}


def test_what_has_no_rows_is_refused():
    batcher = Batcher(lambda *xs: [xs[0].sum()], Limits.of(2, (), 0, 9))
    for request in (rows(), [np.array(1)], rows(1) + rows(1, 2)):
        with pytest.raises(DataError, match="same rows"):
            batcher(request)
    with pytest.raises(ModelError, match="cannot be batched"):
        batcher(rows(1))


@pytest.mark.parametrize(
    "limits", [(0, (), 0, 1), (4, (2,), 0, 1), (4, (3, 2, 4), 0, 1), (4, (), -1, 1), (4, (), 0, 0)]
)
def test_limits_that_make_no_sense_are_refused(limits):
    with pytest.raises(UsageError):
        Limits.of(*limits)
