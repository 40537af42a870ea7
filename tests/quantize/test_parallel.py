import numpy as np
import pytest

from tensorkiln.errors import DataError
from tensorkiln.quantize import parallel

SAMPLES = [{"x": np.zeros(1)}] * 5


def test_progress_moves_within_a_batch(monkeypatch):
    from tqdm import tqdm

    bar = tqdm(delay=1000)
    monkeypatch.setattr(parallel, "progress", lambda *_: bar)
    (seen,) = parallel.map_batches(lambda batch: [bar.n for _ in batch], SAMPLES)
    assert seen == [0, 1, 2, 3, 4]


def test_a_cluster_that_has_lost_every_worker_fails(monkeypatch):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        parallel.cluster(cluster.scheduler_address) as executor,
    ):
        assert list(parallel.map_batches(len, SAMPLES, executor)) == [5]
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        monkeypatch.setattr(parallel, "CONNECT_SECONDS", 0.2)
        monkeypatch.setattr(parallel, "POLL_SECONDS", 0.1)
        with pytest.raises(DataError, match="lost every worker"):
            list(parallel.map_batches(len, SAMPLES, executor))
