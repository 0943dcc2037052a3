import pytest

from tests.workflow.nights import Site


@pytest.fixture
def without_report(monkeypatch):
    """Plots take most of a small run's time, and have no bearing on what becomes of a version."""
    monkeypatch.setattr(
        "listing2vec.workflow.stages.publishing.write_report", lambda *arguments: None
    )


@pytest.fixture
def site(tmp_path):
    return Site.make(tmp_path)
