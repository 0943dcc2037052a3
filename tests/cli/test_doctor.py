import annoy

from listing2vec.training.kernels.cpu import CpuKernel
from tests.cli.commands import cli


def lines_of(result):
    return {line[8:24].strip(): (line[:8].strip(), line[24:]) for line in result.out.splitlines()}


def test_a_healthy_machine_passes_and_no_store_is_made(tmp_path):
    result = cli("doctor", "--store", tmp_path / "store")
    found = lines_of(result)
    assert result.status == 0, result.out
    assert {"system", "libraries", "cores", "memory", "GPU"} < found.keys()
    assert [found[name][0] for name in ("the CPU kernel", "Annoy", "store")] == ["ok"] * 3
    assert not list(tmp_path.iterdir())


def test_each_fault_is_named_and_the_other_checks_still_run(tmp_path, monkeypatch):
    class OneNeighbour(annoy.AnnoyIndex):
        def get_nns_by_item(self, row, *_, **__):
            return [row]

    train = CpuKernel.train
    monkeypatch.setattr(
        CpuKernel, "train", lambda k, shard, run, sweep: train(k, shard, run, sweep._replace(key=1))
    )
    monkeypatch.setattr(annoy, "AnnoyIndex", OneNeighbour)
    (tmp_path / "file").touch()
    result = cli("doctor", "--store", tmp_path / "file" / "store")
    found = lines_of(result)
    assert result.status == 1
    assert [found[name][0] for name in ("the CPU kernel", "Annoy", "store")] == ["FAILED"] * 3
    assert "differ from the reference" in found["the CPU kernel"][1]
