"""Which versions pruning may remove."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.versions import VersionInfo


def expired(versions: Sequence[VersionInfo], settings: StoreSettings, now: datetime) -> list[str]:
    """Names of the versions, given oldest first, that nothing needs any more."""
    keep = timedelta(days=settings.keep_days)
    nightly = [v for v in versions if not v.manifest.backfill]
    spared = [
        *nightly[-settings.keep_versions :],
        *(v for v in versions if v.status == "served"),
        *[v for v in versions if v.status == "superseded"][-1:],
        *(v for v in versions if v.manifest.backfill and now - v.manifest.created < keep),
        *_for_features(versions, settings.keep_days),
    ]
    names = {v.name for v in spared}
    return [v.name for v in versions if v.name not in names]


def _for_features(versions: Sequence[VersionInfo], days: int) -> list[VersionInfo]:
    """For each of the data's last `days` days, the version that its first searches would use."""
    dated = [(v.manifest.cutoff, v) for v in versions if v.trusted and v.manifest.cutoff]
    if not dated or not days:
        return []
    last_of_day: dict[date, VersionInfo] = {
        cutoff.date(): v for cutoff, v in sorted(dated, key=lambda pair: pair[0])
    }
    first = max(last_of_day) - timedelta(days=days - 1)
    before = [v for day, v in last_of_day.items() if day < first]
    return before[-1:] + [v for day, v in last_of_day.items() if day >= first]
