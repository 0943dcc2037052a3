"""`listing2vec init`"""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from listing2vec.cli.options import Events, Listings, Overrides
from listing2vec.core.errors import SettingsError

if TYPE_CHECKING:
    from listing2vec.core.settings import Settings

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
) -> None:
    """Write a settings file for your logs, and preview what it makes of them.

    If the file exists it is left as it is, so you can edit it and preview again.
    """
    from listing2vec.core.settings import load_settings

    if config.exists() and not force:
        logger.info("Previewing with %s as it is. Add --force to guess afresh.", config)
    else:
        _write(events, listings, config, load_settings(None, overrides or ()))
    _preview(events, listings, load_settings(config, overrides or ()))
    command = ["listing2vec", "run", *events, *(["--listings", listings] if listings else [])]
    print(f"\nNext: {shlex.join([*command, '--config', str(config)])}")


def _write(events: list[str], listings: str | None, config: Path, given: "Settings") -> None:
    from listing2vec.core.files import written_atomically
    from listing2vec.logs.settings_file import settings_text
    from listing2vec.logs.survey import survey

    found = survey(events, listings, given)
    text = settings_text(found, given)
    with written_atomically(config) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {config}:\n\n{text}")
    if gaps := [gap for gap in found.gaps if "types" not in gap or not given.events.types]:
        raise SettingsError(
            f"Could not guess {', '.join(gaps)}. Fill in the gaps in {config}, "
            "then run this command again to preview."
        )


def _preview(events: list[str], listings: str | None, settings: "Settings") -> None:
    from listing2vec.cli.summary import print_funnel
    from listing2vec.cli.tables import print_table
    from listing2vec.core import columns as c
    from listing2vec.core.catalogue import aligned
    from listing2vec.workflow.prepared import prepared

    with prepared(events, listings, settings) as found:
        catalogue, log = found.catalogue, found.log
        seen = aligned(catalogue, found.sessions.listing_ids)
        print_funnel(found.funnel)
    if log:
        print(f"\nEvents from {log.first:%Y-%m-%d %H:%M} to {log.last:%Y-%m-%d %H:%M} UTC.")
    rows = [
        (name, *(f"{len(table) - table[name].null_count:,}" for table in (catalogue, seen)))
        for name in c.ATTRIBUTES
        if catalogue[name].null_count < len(catalogue)
    ]
    if rows:
        counted = [f"of {len(catalogue):,} listings", f"of {len(seen):,} in sessions"]
        print()
        print_table(["Attribute known", *counted], rows, right=counted)
