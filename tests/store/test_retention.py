from datetime import UTC, datetime, timedelta

from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.retention import expired
from listing2vec.store.versions import VersionInfo
from tests.store.drafts import manifest_of

NOW = datetime(2026, 3, 31, 23, tzinfo=UTC)


def version(name, days_ago, status="superseded", made_days_ago=None):
    cutoff = NOW - timedelta(days=days_ago)
    created = cutoff if made_days_ago is None else NOW - timedelta(days=made_days_ago)
    manifest = manifest_of(name, cutoff=cutoff, created=created, backfill=status == "backfill")
    return VersionInfo(name, manifest, status)


def kept(versions, **settings):
    gone = expired(versions, StoreSettings(**settings), NOW)
    return [v.name for v in versions if v.name not in gone]


def test_each_recent_day_keeps_the_version_that_precedes_it():
    nights = [version(f"d{n}", n) for n in range(9, 0, -1)] + [version("d0", 0, "served")]
    assert kept(nights, keep_versions=1, keep_days=3) == ["d3", "d2", "d1", "d0"]


def test_a_day_keeps_only_its_last_trusted_version():
    versions = [
        version("morning", 2.5),
        version("noon", 2.4),
        version("refused", 2.3, "refused"),
        version("undone", 2.2, "rolled_back"),
        version("yesterday", 1),
        version("today", 0, "served"),
    ]
    assert kept(versions, keep_versions=1, keep_days=3) == ["noon", "yesterday", "today"]


def test_after_a_gap_the_last_version_before_it_stays():
    versions = [version("a", 60), version("b", 50), version("c", 0.1), version("d", 0, "served")]
    assert kept(versions, keep_versions=1, keep_days=3) == ["b", "c", "d"]


def test_refused_nights_push_out_neither_the_served_version_nor_its_fallback():
    versions = [version("older", 7), version("fallback", 6), version("served", 5, "served")]
    versions += [version(f"r{n}", n, "refused") for n in (2, 1, 0)]
    assert kept(versions, keep_versions=2, keep_days=0) == ["fallback", "served", "r1", "r0"]


def test_a_backfill_of_old_days_stays_while_it_is_new():
    versions = [
        version("made long ago", 100, "backfill", made_days_ago=20),
        version("night", 19),
        version("made lately", 90, "backfill", made_days_ago=2),
        version("served", 0, "served"),
    ]
    assert kept(versions, keep_versions=1, keep_days=14) == ["night", "made lately", "served"]
