"""`listing2vec init`"""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from listing2vec.cli.options import Bookings, Events, Listings, Overrides
from listing2vec.core.errors import SettingsError

if TYPE_CHECKING:
    from listing2vec.core.settings import Settings
    from listing2vec.guessing.survey import Survey

logger = logging.getLogger(__name__)

SettingsFile = Annotated[
    Path, typer.Option("--config", "--out", metavar="FILE", help="The settings file to write.")
]
Overwrite = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


def init(
    events: Events,
    listings: Listings = None,
    config: SettingsFile = Path("listing2vec.toml"),
    overrides: Overrides = None,
    force: Overwrite = False,
    bookings: Bookings = None,
) -> None:
    """Write a settings file for your logs, and preview what it makes of them.

    If the file exists it is left as it is, so you can edit it and preview again.
    """
    from listing2vec.core.settings import load_settings
    from listing2vec.guessing.survey import survey

    if config.exists() and not force:
        logger.info("Previewing with %s as it is. Add --force to guess afresh.", config)
    else:
        _write(survey(events, listings, bookings, load_settings(None, overrides or ())), config)
    _preview(events, listings, bookings, load_settings(config, overrides or ()))
    options = {"--listings": listings, "--bookings": bookings, "--config": str(config)}
    given = [word for option, value in options.items() if value for word in (option, value)]
    print(f"\nNext: {shlex.join(['listing2vec', 'run', *events, *given])}")


def _write(found: "Survey", config: Path) -> None:
    from listing2vec.core.files import written_atomically
    from listing2vec.guessing.settings_file import settings_text

    text = settings_text(found)
    with written_atomically(config) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
    print(
        f"Wrote {config}{f', for an export of {found.vendor}' if found.vendor else ''}:\n\n{text}"
    )
    if found.doubts:
        print(
            "Doubtful guesses, to check:", *(f"- {doubt}" for doubt in found.doubts), "", sep="\n"
        )
    if found.gaps:
        raise SettingsError(
            f"Could not guess {', '.join(found.gaps)}. Fill in the gaps in {config}, "
            "then run this command again to preview."
        )


def _preview(
    events: list[str], listings: str | None, bookings: str | None, settings: "Settings"
) -> None:
    from listing2vec.cli.summary import print_funnel
    from listing2vec.cli.tables import print_table
    from listing2vec.core import columns as c
    from listing2vec.core.catalogue import aligned
    from listing2vec.workflow.prepared import prepared

    with prepared(events, listings, settings, bookings) as found:
        catalogue, log = found.catalogue, found.log
        seen = aligned(catalogue, found.sessions.listing_ids)
        print_funnel(found.funnel)
    if log:
        print(f"\nEvents from {log.first:%Y-%m-%d %H:%M} to {log.last:%Y-%m-%d %H:%M} UTC.")
    rows = [
        (name, *(f"{len(table) - table[name].null_count:,}" for table in (catalogue, seen)))
        for name in (*c.ATTRIBUTES, c.CREATED_AT, *settings.listings.attributes)
        if catalogue[name].null_count < len(catalogue)
    ]
    if rows:
        counted = [f"of {len(catalogue):,} listings", f"of {len(seen):,} in sessions"]
        print()
        print_table(["Attribute known", *counted], rows, right=counted)
