"""The manual is true: its examples run, its links lead somewhere, and its settings are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.servers import eventually, serving
from docs.settings import page as settings_page
from listing2vec.store.store import Store

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
SERVE = re.compile(r"listing2vec serve(?: --store (?P<store>\S+))?(?P<options>.*)")
ADDRESS = "localhost:8000"
REDIS, POSTGRES = "redis://localhost:6379/0", "postgresql://localhost/shop"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("sh", "python")]


def run(command, folder):
    done = subprocess.run(
        command, cwd=folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.fixture
def databases(request):
    """Maps the addresses of Redis and PostgreSQL in a page to those of the tests' own servers."""

    def stand_ins(page):
        text, addresses = page.read_text(), {}
        if REDIS in text:
            addresses[REDIS] = request.getfixturevalue("redis").url
        if POSTGRES in text:
            postgres = request.getfixturevalue("postgres")
            postgres.require_pgvector()
            addresses[POSTGRES] = postgres.url
        return addresses

    return stand_ins


def follow(page, folder, stand_ins):
    """Run a page's examples in order.

    A block that is only `listing2vec serve` starts a server on a free port, which stands in for
    `ADDRESS` from then on. Each later block waits until that server has the current version.
    """
    earlier_python, server, store = "", None, None
    with ExitStack() as running:
        for language, code in examples(page):
            if serve := SERVE.fullmatch(code.strip()):
                store = folder / (serve["store"] or "store")
                options = shlex.split(serve["options"], comments=True)
                server = running.enter_context(serving(store, *options))
                continue
            if server:
                wait_for_current(server, store)
                code = code.replace(ADDRESS, server.url.removeprefix("http://"))
            for address, stand_in in stand_ins.items():
                code = code.replace(address, stand_in)
            assert ADDRESS not in code, "the page has started no server"
            if language == "sh":
                run(["bash", "-euo", "pipefail", "-c", code], folder)
            else:
                earlier_python += code
                run([sys.executable, "-c", earlier_python], folder)


def wait_for_current(server, store):
    eventually(lambda: server.version() == Store(store).current())


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    run(["listing2vec", "demo", "--direct"], folder)
    shutil.copytree(ROOT / "data", folder / "data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples_run(page, after_the_demo, tmp_path, databases):
    follow(page, shutil.copytree(after_the_demo, tmp_path / "reader"), databases(page))


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda page: page.name)
def test_a_guide_leads_from_the_sample_to_its_result(guide, tmp_path, databases):
    assert examples(guide)
    shutil.copytree(ROOT / "data", tmp_path / "data")
    follow(guide, tmp_path, databases(guide))


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=lambda page: page.name)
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
