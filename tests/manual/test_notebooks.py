import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.manual.pages import ENVIRONMENT, ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_runs_on_the_public_interface(path: Path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    assert not any(re.search(r"(from|import) listing2vec\.", c.source) for c in notebook.cells)
    client = NotebookClient(notebook, timeout=800, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | ENVIRONMENT)
    assert any(cell.get("outputs") for cell in notebook.cells)
