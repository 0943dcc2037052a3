"""Features for moments of any time, each by the version and the catalogue that were known then."""

import logging
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints, Ragged, spans
from listing2vec.core.files import absolute
from listing2vec.core.settings import Settings
from listing2vec.features.activity import EPOCH, microseconds
from listing2vec.features.attributes import AttributeColumns, Lookup
from listing2vec.features.coverage import Coverage
from listing2vec.features.dated import DatedFeatures
from listing2vec.features.definition import FEATURES, Features, Questions, Values
from listing2vec.features.guests import Users
from listing2vec.features.histories import Moments
from listing2vec.features.showings import Showings
from listing2vec.features.type_space import TypeSpace
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store

logger = logging.getLogger(__name__)

MODEL_VERSION = "model_version"


class Timeline:
    """Gives a moment the newest trusted version whose data ends before it, or the pinned one."""

    def __init__(
        self, store: Store, pinned: str | None, users: str | None, settings: Settings
    ) -> None:
        self._store, self._pinned = store, pinned is not None
        self._versions = [store.manifest(pinned)] if pinned is not None else _dated(store)
        self._cutoffs = np.array([_cutoff(manifest) for manifest in self._versions], np.int64)
        self._catalogue = store.catalogue.read()
        self._opened: dict[int, DatedFeatures] = {}
        self._users_file, self._settings = users, settings
        self._users: dict[tuple[str, ...], Users] = {}
        self.unpreceded = Span()
        self.coverage = Coverage()
        self.attributes = AttributeColumns({}, [])

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's task opens the store itself, and keeps these versions and this catalogue."""
        users = self._users_file and absolute(self._users_file)
        places = {"_store": absolute(self._store.location), "_users_file": users}
        return vars(self) | places | {"_catalogue": self._catalogue.log, "_opened": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        store = Store(state["_store"])
        catalogue = replace(store.catalogue.read(), log=state["_catalogue"])
        vars(self).update(state, _store=store, _catalogue=catalogue)

    def add_attributes(self, taken: Collection[str]) -> None:
        """Give the listing's attributes too, under names apart from those that are taken."""
        self.attributes = AttributeColumns.of(self._versions, {*taken, *FEATURES, MODEL_VERSION})

    def columns(self, showings: Showings, events: Ints, candidates: Ragged) -> dict[str, pa.Array]:
        """The features, `model_version` and any attributes of each event's candidates."""
        activity, histories = showings.activity, showings.histories
        times = activity.times[events]
        chosen = np.searchsorted(self._cutoffs, times) - 1
        self.unpreceded.add(times[chosen < 0], candidates.lengths[chosen < 0])
        chosen = np.zeros_like(chosen) if self._pinned else chosen
        values, lookups = Values.null(len(candidates.flat)), []
        for version in np.unique(chosen[chosen >= 0]).tolist():
            served = np.flatnonzero(chosen == version)
            for state in self._features(version).states(activity, times[served]):
                features, places, rows = state.features, served[state.moments], state.rows
                users = activity.table[c.USER_ID].take(events[places])
                profiles = self._users_for(features).profiles(users, times[places])
                questions = Questions(
                    Moments(activity.guests[events[places]], times[places]),
                    candidates.take(places),
                    features.types.scheme.profile_buckets(profiles) if features.types else {},
                )
                targets = spans(candidates.offsets[places], questions.candidates.lengths)
                values.put(targets, features.answer(questions, histories, rows))
                shown = rows[questions.candidates.flat]
                lookups.append(Lookup(targets, features.listings, shown, state.known))
        self.coverage.add(values)
        names = pa.array([None, *(manifest.version for manifest in self._versions)], pa.string())
        return {
            **values.columns(),
            MODEL_VERSION: names.take((chosen + 1)[candidates.owners]),
            **self.attributes.columns(lookups, len(candidates.flat)),
        }

    def warn(self) -> None:
        """Say how many rows had no earlier version, and what to do about it."""
        if not (early := self.unpreceded).rows:
            return
        if self._pinned:
            logger.warning(
                "Version %s is pinned, and its data does not end before %s row(s). Their features "
                "may leak what happened later, so a ranker will look better on them than it is.",
                self._versions[0].version,
                f"{early.rows:,}",
            )
            return
        first, last = (
            (EPOCH + timedelta(microseconds=t)).date() for t in (early.first, early.last)
        )
        second = min(first + timedelta(days=1), last)
        series = f"--since {second} --until {last} --every 1d" if second < last else ""
        logger.warning(
            "%s row(s), from %s to %s, have null features: no version in %s has data that ends "
            "before them. Backfill: repeat your `listing2vec run` with `--until %s`, or with "
            "--since and --every for a series%s. Rows before the first cut-off stay null.",
            *(f"{early.rows:,}", first, last, self._store.location, second),
            series and f": `{series}`",
        )

    def _features(self, version: int) -> DatedFeatures:
        if version not in self._opened:
            stored = self._store.fetch(self._versions[version].version)
            start = EPOCH if self._pinned else stored.manifest.cutoff or EPOCH
            types = TypeSpace.open(stored.folder)
            self._opened[version] = DatedFeatures(stored.open(), types, self._catalogue, start)
        return self._opened[version]

    def _users_for(self, features: Features) -> Users:
        names = tuple(a.name for a in features.types.scheme.profile) if features.types else ()
        if names not in self._users:
            users = self._users[names] = Users.read(self._users_file, names, self._settings)
            if missing := [n for n in names if n not in users.attributes.column_names]:
                logger.warning(
                    "Guests' types were trained with %s, which no --users file gives here.",
                    ", ".join(missing),
                )
        return self._users[names]


class Span:
    """A count of rows, and the times of the first and the last."""

    def __init__(self) -> None:
        self.rows, self.first, self.last = 0, np.iinfo(np.int64).max, 0

    def add(self, times: Ints, rows: Ints) -> None:
        self.rows += int(rows.sum())
        self.first = int(times.min(initial=self.first))
        self.last = int(times.max(initial=self.last))

    def update(self, other: "Span") -> None:
        self.rows += other.rows
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)


def _dated(store: Store) -> list[Manifest]:
    """By the end of their data, and then by age."""
    versions = store.versions()
    if not versions:
        store.manifest()  # fails, with advice for an empty or mistyped store
    return sorted((v.manifest for v in versions if v.trusted and v.manifest.cutoff), key=_cutoff)


def _cutoff(manifest: Manifest) -> int:
    """Input without times may hold anything up to the version's making."""
    return microseconds(manifest.cutoff or manifest.created)
