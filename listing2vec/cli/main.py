"""The entry point: turns expected failures into a message and an exit status."""

import sys

from listing2vec.cli.app import app
from listing2vec.core.errors import Listing2VecError


def main() -> None:
    try:
        app(prog_name="listing2vec")
    except Listing2VecError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
