"""Publishing the served version's training again, with a newer catalogue."""

import time
from pathlib import Path

from listing2vec.core.settings import Settings, checked
from listing2vec.evaluation.drift import neighbours_kept
from listing2vec.features.types import carry_types, catalogue_columns
from listing2vec.indexing.rebuild import rebuild
from listing2vec.logs.catalogue import read_listings
from listing2vec.model import Model
from listing2vec.report import write_report
from listing2vec.retrieval.components import Components
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store
from listing2vec.store.versions import StoredVersion
from listing2vec.training.device import choose_device
from listing2vec.workflow.job import digest, stamps
from listing2vec.workflow.outcome import Outcome, conclude
from listing2vec.workflow.workspace import Workspace


def refresh(location: str, listings: str, given: Settings) -> Outcome:
    """Serve new, changed and delisted listings.

    The served version's settings apply, except for those that `given` sets. A hold does not
    stop a refresh, since the training stays the one that the operator chose.
    """
    store = Store(location)
    store.manifest()  # before the lock, which would create a mistyped store
    with store.lock():
        served = store.fetch()
        settings = _inherited(served.manifest, given)
        origin = served.manifest.refreshed_from or served.name
        fingerprint = digest(origin, stamps([listings]), settings.model_dump(mode="json"))
        if fingerprint == served.manifest.fingerprint:
            return conclude(store, served.name, settings, unchanged=True)

        # A folder of its own, so that an interrupted run can still resume.
        workspace = Workspace(store, settings.run, "refresh")
        with workspace.opened(fingerprint) as journal:
            draft = workspace.emptied("draft")
            manifest = _rebuilt(draft, served, listings, settings).model_copy(
                update={
                    "fingerprint": fingerprint,
                    "warnings": list(journal.warnings),
                }
            )
            write_report(draft, manifest, [v.manifest for v in store.versions()])
            store.publish(draft, manifest, serve=True)
        return conclude(store, manifest.version, settings, unchanged=False)


def _inherited(served: Manifest, given: Settings) -> Settings:
    changes = given.model_dump(mode="json", exclude_unset=True, exclude={"train"})
    merged = {}
    for section, known in given.model_dump().items():
        # `run` belongs to the machine that trained, and another release may have had other keys.
        earlier = {} if section == "run" else served.settings.get(section, {})
        merged[section] = {k: v for k, v in earlier.items() if k in known} | changes.get(
            section, {}
        )
    return checked(Settings, merged)


def _rebuilt(draft: Path, served: StoredVersion, listings: str, settings: Settings) -> Manifest:
    started = time.monotonic()
    catalogue = read_listings(listings, settings, extra=catalogue_columns(settings))
    device, previous = choose_device(settings.train), Model(served)
    retrieval = rebuild(draft, previous, catalogue, settings, device=device)
    carry_types(draft, served.folder, catalogue)
    return served.manifest.refreshed(
        layer=False,
        settings=settings.model_dump(mode="json"),
        retrieval=retrieval,
        neighbours_kept=neighbours_kept(Components.open(draft).retriever(), previous.retriever),
        timings={"refresh": round(time.monotonic() - started, 3)},
    )
