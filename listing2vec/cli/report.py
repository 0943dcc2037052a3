"""`listing2vec report`."""

import shutil
from typing import Annotated

import typer

from listing2vec.cli import options
from listing2vec.core.errors import StoreError
from listing2vec.core.files import written_atomically


def report(
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Copy the report to this path or URL.")
    ] = None,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Print where a version's report.html is, or copy it."""
    from listing2vec.evaluation.report import REPORT_FILE
    from listing2vec.store.store import Store

    stored = Store(store).fetch(version)
    page = stored.folder / REPORT_FILE
    if not page.exists():
        raise StoreError(f"Version {stored.name} has no report. `listing2vec run` writes one.")
    if out:
        with written_atomically(out) as draft:
            shutil.copyfile(page, draft)
    print(out or page)
