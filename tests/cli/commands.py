"""Calling the command line in this process, or in one of its own."""

import contextlib
import io
import subprocess
import sys
from dataclasses import dataclass

from listing2vec.cli.main import main


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as ending:
            return Result(ending.code, out.getvalue(), err.getvalue())
    raise AssertionError("A command ends by exiting.")


def process(*arguments, python=(), **options):
    command = [sys.executable, *python, "-m", "listing2vec", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return Result(done.returncode, done.stdout, done.stderr)
