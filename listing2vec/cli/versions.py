"""Commands that list and change the versions of a store."""

import json
import logging
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from listing2vec.cli import options
from listing2vec.cli.summary import ending
from listing2vec.cli.tables import print_table
from listing2vec.core.errors import InputError

if TYPE_CHECKING:
    from listing2vec.store.manifest import Manifest
    from listing2vec.store.store import Store
    from listing2vec.store.versions import VersionInfo

logger = logging.getLogger(__name__)


def versions(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    history: Annotated[
        bool, typer.Option("--history", help="List each change of what is served, instead.")
    ] = False,
    alias: options.Alias = None,
    store: options.StoreUrl = options.DEFAULT_STORE,
) -> None:
    """List the versions, oldest first, with their status and metrics."""
    opened = _opened(store, alias)
    if history:
        records = [move.model_dump(mode="json") for move in opened.history().moves]
    else:
        records = [_record(v) for v in (opened.versions() if alias else opened.all_versions())]
    if not records:
        opened.manifest()  # fails, with advice for an empty or mistyped store
    print_records(records, as_json)
    _tell_of_sinks(opened)
    if opened.held():
        release = opened.command("rollback", "--release")
        logger.warning("The store is on hold. End the hold with `%s`.", release)
    if opened.current():
        opened.manifest()  # fails, naming the damage, if the pointer leads nowhere


def rollback(
    version: Annotated[
        str | None, typer.Argument(help="A version or an alias. By default, the one served before.")
    ] = None,
    hold: Annotated[
        bool, typer.Option("--hold", help="Keep later runs from serving their versions.")
    ] = False,
    keep_catalogue: Annotated[
        bool,
        typer.Option("--keep-catalogue", help="Go back in training only: keep today's listings."),
    ] = False,
    release: Annotated[bool, typer.Option("--release", help="Only end a hold.")] = False,
    alias: options.Alias = None,
    store: options.StoreUrl = options.DEFAULT_STORE,
) -> None:
    """Serve an earlier version, or any version by name."""
    opened = _opened(store, alias)
    if release:
        if version or hold or keep_catalogue:
            raise InputError("--release only ends a hold. Give it without a version or other flag.")
        was_held = opened.held()
        opened.release()
        print("The hold is over." if was_held else "The store was not on hold.")
        return
    from listing2vec.workflow.rollback import rollback

    named = opened.manifest(version) if version else None
    manifest = rollback(opened, version, hold=hold, keep_catalogue=keep_catalogue)
    warn_if_doubtful(named or manifest)
    print(f"Version {manifest.version} is served{f' as {alias}' if alias else ''}.")
    if keep_catalogue:
        print(f"It has the training of {manifest.origin}, and today's catalogue.")
    if opened.held():
        print(f"Runs will not replace it until `{opened.command('rollback', '--release')}`.")
    else:
        print("The next run on new input replaces it. To prevent that, add --hold.")
    _push_sinks(opened)


def refresh(
    listings: Annotated[
        str | None, typer.Option(metavar="FILE", help="The whole catalogue, as of now.")
    ] = None,
    changes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Only new or changed rows. `active = false` delists."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Serve it even if the gate refuses it.")
    ] = False,
    alias: options.Alias = None,
    store: options.StoreUrl = options.DEFAULT_STORE,
    config: options.Config = None,
    overrides: options.Overrides = None,
    log_json: options.LogJson = False,
) -> None:
    """Publish new, changed and delisted listings without retraining."""
    from listing2vec.core.settings import load_settings
    from listing2vec.workflow.refresh import refresh

    if not (file := listings or changes) or (listings and changes):
        raise InputError(
            "Give either --listings with the whole catalogue, or --changes with the changed rows."
        )
    opened, settings = _opened(store, alias), load_settings(config, overrides or [])
    outcome = refresh(store, file, settings, changes=bool(changes), force=force, alias=alias)
    if (counts := outcome.version.manifest.changes) and not outcome.unchanged:
        print(f"{counts.added:,} added, {counts.edited:,} edited, {counts.delisted:,} delisted.")
    print(ending(outcome))
    if alias is None and (others := opened.aliases()):
        logger.info("Aliases are refreshed one by one, with --alias: %s.", ", ".join(others))
    _push_sinks(opened)


def warn_if_doubtful(manifest: "Manifest") -> None:
    if manifest.verdict.refused:
        logger.warning("The gate refused this version. It is served because you named it.")
    if manifest.backfill:
        logger.warning("This version is a backfill. It is served because you named it.")


def print_records(records: list[dict[str, object]], as_json: bool) -> None:
    if as_json:
        for record in records:
            print(json.dumps(record))
    elif records:
        rows = [[_cell(value) for value in record.values()] for record in records]
        print_table(list(records[0]), rows, right=["listings", "sessions", "hr", "mrr"])


def _tell_of_sinks(opened: "Store") -> None:
    from listing2vec.store.store import Store

    for sink in opened.sinks.of(opened.alias) if opened.alias else opened.sinks.all():
        if sink.is_stale(current := Store(opened.location, sink.alias).history().current):
            sink.warn_if_stale(current)
        else:
            logger.info("%s", sink.describe(current))


def _push_sinks(opened: "Store") -> None:
    from listing2vec.workflow.exports import push_sinks

    sys.stdout.flush()  # The version is served already, however long the push takes.
    push_sinks(opened)


def _opened(store: str, alias: str | None) -> "Store":
    from listing2vec.store.store import Store

    if alias is not None:
        Store(store).require_alias(alias)
    return Store(store, alias)


def _record(version: "VersionInfo") -> dict[str, object]:
    manifest = version.manifest
    score = manifest.metrics.score() if manifest.metrics else None
    return {
        "version": version.name,
        "status": version.status,
        "cutoff": manifest.cutoff and f"{manifest.cutoff:%Y-%m-%dT%H:%M:%SZ}",
        "listings": manifest.retrieval.listings,
        "sessions": manifest.funnel.sessions.sessions,
        "hr": score and score.hr.value,
        "mrr": score and score.mrr.value,
        "failed_checks": [check.name for check in manifest.verdict.failures],
        "refreshed_from": manifest.refreshed_from,
        "made_for": manifest.alias,
        "aliases": list(version.aliases),
    }


def _cell(value: object) -> object:
    match value:
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.1%}"
        case int():
            return f"{value:,}"
        case list():
            return ", ".join(value) or None
    return value
