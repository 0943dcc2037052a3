"""The wheel, installed in a new environment and run from outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.manual.test_pages import ROOT

PACKAGES = {"listing2vec": "listing2vec", "pipelines": "listing2vec_pipelines"}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_the_demo(tmp_path):
    source, home = tmp_path / "source", tmp_path / "home"
    home.mkdir()
    for folder in PACKAGES:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    shutil.copytree(ROOT / "requirements", source / "requirements")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name
    } == expected

    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pinned = ("--constraint", ROOT / "constraints.txt")
    run(tmp_path / "env/bin/pip", "install", "--quiet", "--no-compile", *pinned, wheel, cwd=home)
    command = tmp_path / "env/bin/listing2vec"
    assert run(command, "--version", cwd=home).split()[1] in wheel.name
    assert "and its neighbours" in run(command, "demo", cwd=home)
    assert len(list(home.glob("demo/store/versions/*/report.html"))) == 1
    shutil.rmtree(tmp_path / "env")
