"""The checks that a version must pass to be served. Those of a run read only its manifest."""

import logging
from datetime import timedelta

from listing2vec.core.quality import Check, Verdict
from listing2vec.core.settings.quality import GateSettings
from listing2vec.evaluation.gate.answers import answer_checks
from listing2vec.evaluation.gate.catalogue import catalogue_checks, judge_catalogue
from listing2vec.evaluation.gate.quality import AGAINST_SERVED, quality_checks
from listing2vec.evaluation.gate.rules import Rule
from listing2vec.evaluation.gate.traffic import traffic_checks
from listing2vec.store.manifest import Manifest

__all__ = ["judge", "judge_catalogue"]

logger = logging.getLogger(__name__)

_A_NIGHT = timedelta(hours=12)
"""A run with less new data than this cannot expect last night's number of unseen sessions."""


def judge(new: Manifest, served: Manifest | None, settings: GateSettings) -> Verdict:
    """Pass no `served` for a first run or a backfill. Causes come before their effects."""
    if not settings.enabled:
        return Verdict()
    checks = quality_checks(new, served, settings)
    if served and new.drift:
        causes = traffic_checks(new, served, settings)
        causes += catalogue_checks(new.drift.catalogue, settings)
        checks = [*causes, *checks, *answer_checks(new.drift, served, settings)]
        checks = [_lapsed(check, new, served, settings) or check for check in checks]
    if skipped := [
        f"{check.name} ({check.detail})" for check in checks if check.outcome == "skipped"
    ]:
        logger.warning("The gate skipped these checks: %s.", "; ".join(skipped))
    return Verdict(checks=checks)


def _lapsed(check: Check, new: Manifest, served: Manifest, settings: GateSettings) -> Check | None:
    """A failure in place of a check that ran for the served version, and has lost its cases."""
    ran = {c.name: c.cases for c in served.verdict.checks if c.outcome != "skipped"}
    if check.outcome != "skipped" or check.cases is None or check.name not in ran:
        return None
    if not new.settings["evaluation"]["holdout"]:
        return None
    a_night_later = new.cutoff and served.cutoff and new.cutoff - served.cutoff >= _A_NIGHT
    if check.name == AGAINST_SERVED.name and not a_night_later:
        return None
    # Format 1 did not record a check's cases, but it had no fewer than its setting.
    before = ran[check.name] or served.settings["gate"]["min_cases"]
    if check.cases >= (least := settings.min_day_share * before):
        return None
    remedy = "Check in the funnel where the newest sessions went, and their visitor ids and times."
    detail = f"it cannot run on {check.cases:,} cases, and ran on {before:,} for the served version"
    failure = Rule(check.name, "min_day_share", remedy).check(False, detail, f"{least:,.0f} cases")
    return failure.model_copy(update={"cases": check.cases})
