"""Runs the command line with one stage made to fail: `python -m ... FAULT STAGE ARGUMENTS...`."""

import functools
import os
import signal
import sys

from listing2vec.cli.main import main
from listing2vec.workflow import stages


def kill(stage, run):
    """Die with the stage's files written, and the journal not yet."""
    stage(run)
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt(stage, run):
    os.kill(os.getpid(), signal.SIGINT)
    signal.pause()


def sabotaged(stage, fault):
    return functools.wraps(stage)(lambda run: globals()[fault](stage, run))


if __name__ == "__main__":
    fault, name, *arguments = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stages.STAGES = tuple(sabotaged(s, fault) if s.__name__ == name else s for s in stages.STAGES)
    main(arguments)
