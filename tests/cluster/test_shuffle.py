"""What a task sends to the buckets of a shuffle."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from listing2vec.cluster import tasks
from listing2vec.cluster.folder import SharedFolder
from listing2vec.core.settings import Settings


@pytest.mark.parametrize(("most_bytes", "pieces"), [(1 << 20, 1), (4000, 4)])
def test_small_batches_are_joined_before_they_are_cut_into_buckets(
    tmp_path, monkeypatch, most_bytes, pieces
):
    def route(worker, item):
        for numbers in np.arange(2000).reshape(20, 100):
            yield tasks.Routed("numbers", pa.table({"n": numbers}), numbers % 10)
        yield tasks.Routed("none", pa.table({"n": numbers[:0]}), numbers[:0])

    monkeypatch.setattr(tasks, "_MOST_BYTES_WAITING", most_bytes)
    monkeypatch.setattr(pa, "set_cpu_count", lambda count: None)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # `send` sets both for its whole process.
    job, sent = tasks._Job(SharedFolder(str(tmp_path)), Settings(), "failed"), defaultdict(list)
    for bucket, (name, data) in job.send(route, 10, None):
        sent[name, bucket].append(pa.ipc.open_stream(data).read_all()["n"].to_pylist())
    for bucket in range(10):
        assert len(sent["numbers", bucket]) == pieces
        assert np.concatenate(sent["numbers", bucket]).tolist() == list(range(bucket, 2000, 10))
        assert sent["none", bucket] == [[]]
