"""The manual is true: its examples run, its links lead somewhere, and its settings are current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from docs.settings import page as settings_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("sh", "python")]


def run(command, folder):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    run(["listing2vec", "demo", "--direct"], folder)
    shutil.copytree(ROOT / "data", folder / "data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, after_the_demo, tmp_path):
    folder = shutil.copytree(after_the_demo, tmp_path / "reader")
    earlier_python = ""
    for language, code in examples(page):
        if language == "sh":
            run(["bash", "-euo", "pipefail", "-c", code], folder)
        else:
            earlier_python += code
            run([sys.executable, "-c", earlier_python], folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page(), "run `make docs`"
