"""The checks that a version must pass to be served."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.funnel import Funnel
from listing2vec.core.quality import Check, Evaluation, Verdict
from listing2vec.core.settings.quality import GateSettings
from listing2vec.evaluation.drift import share_still_near
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.retrieval.listings import TRAINED, Listings
from listing2vec.store.manifest import Manifest

if TYPE_CHECKING:  # A refresh uses the gate too, and has no time to import SciPy and Numba.
    from listing2vec.evaluation.evaluate import Assessment

logger = logging.getLogger(__name__)

_HOPELESS_CHANCE = 0.5
"""Where a list covers this much of the catalogue, no ranking can be told from chance."""


def judge(
    folder: Path,
    assessment: "Assessment | None",
    funnel: Funnel,
    served: Manifest | None,
    settings: GateSettings,
) -> Verdict:
    """Judge the retrieval files in `folder`. Pass no `served` for a first run or a backfill."""
    if not settings.enabled:
        return Verdict()
    gate, listings = _Gate(settings), Listings.open(folder)
    metrics = assessment.metrics if assessment else None
    checks = [gate.chance(metrics, len(listings.trained_rows)), gate.popularity(metrics)]
    if served:
        checks += [gate.served(metrics), *gate.volume(funnel, served.funnel)]
        checks += gate.catalogue(listings, served.retrieval)
    checks += [gate.spread(listings), gate.agreement(assessment, listings)]
    if skipped := [
        f"{check.name} ({check.detail})" for check in checks if check.outcome == "skipped"
    ]:
        logger.warning("The gate skipped these checks: %s.", "; ".join(skipped))
    return Verdict(checks=checks)


class _Gate:
    def __init__(self, settings: GateSettings) -> None:
        self.settings = settings

    def chance(self, metrics: Evaluation | None, listings: int) -> Check:
        name = "better than chance"
        cosine = metrics.score("cosine", scope="any_market") if metrics else None
        if metrics is None or cosine is None:
            return self._too_few(name, 0)
        if metrics.k > _HOPELESS_CHANCE * listings:
            return Check(name=name, outcome="skipped", detail=f"only {listings} listings")
        least = self.settings.min_lift_over_chance * metrics.chance_hr
        detail = f"cosine alone has HR {cosine.hr.value:.1%}, and chance {metrics.chance_hr:.1%}"
        return self._check(
            name,
            cosine.cases,
            cosine.hr.low > least,
            detail,
            limit=f"HR over {least:.1%}, beyond noise",
            setting="gate.min_lift_over_chance",
            remedy="The vectors learned nothing. Check the mapping of visitor ids and times.",
        )

    def popularity(self, metrics: Evaluation | None) -> Check:
        name = "no worse than popularity"
        model, popular = (metrics.score(r) if metrics else None for r in ("model", "popularity"))
        if model is None or popular is None:
            return self._too_few(name, 0)
        least = self.settings.min_lift_over_popularity * popular.hr.value
        detail = f"the ranking has HR {model.hr.value:.1%}, and popularity {popular.hr.value:.1%}"
        return self._check(
            name,
            model.cases,
            model.hr.high >= least,
            detail,
            limit=f"HR of at least {least:.1%}, within noise",
            setting="gate.min_lift_over_popularity",
            remedy="Check in the funnel that the sessions are many enough, and whole.",
        )

    def served(self, metrics: Evaluation | None) -> Check:
        name = "as good as the served version"
        against = metrics.against_served if metrics else None
        if against is None:
            return self._too_few(name, 0)
        least = (1 - self.settings.max_hr_drop) * against.served_hr
        passed = against.difference.high >= -self.settings.max_hr_drop * against.served_hr
        detail = (
            f"HR is {against.served_hr + against.difference.value:.1%}, and that of "
            f"{against.version} is {against.served_hr:.1%}, on sessions that neither has seen"
        )
        return self._check(
            name,
            against.cases,
            passed,
            detail,
            limit=f"HR of at least {least:.1%}, within noise",
            setting="gate.max_hr_drop",
            remedy="Compare the funnel and the settings with those of the served version.",
        )

    def volume(self, funnel: Funnel, served: Funnel) -> Iterator[Check]:
        for kind in ("clicks", "bookings"):
            now, before = getattr(funnel.sessions, kind), getattr(served.sessions, kind)
            if before:
                least = (1 - self.settings.max_volume_drop) * before
                detail = f"{now:,} {kind}, where the served version had {before:,}"
                yield self._check(
                    f"enough {kind}",
                    before,
                    now >= least,
                    detail,
                    limit=f"at least {math.ceil(least):,} {kind}",
                    setting="gate.max_volume_drop",
                    remedy="Check that all the logs arrived, and what the funnel dropped.",
                )

    def catalogue(self, listings: Listings, served: RetrievalSummary) -> Iterator[Check]:
        """Catches a cut or mismatched catalogue. A run with none at all has chosen so."""
        listed = listings.table[c.IN_CATALOGUE]
        if served.catalogued and listed.null_count < len(listed):
            now = listed.take(listings.trained_rows).drop_null().length() / len(
                listings.trained_rows
            )
            before = served.catalogued / served.sources[TRAINED]
            least = (1 - self.settings.max_volume_drop) * before
            detail = (
                f"it has {now:.0%} of the trained listings, where the served one had {before:.0%}"
            )
            yield self._check(
                "enough of a catalogue",
                served.catalogued,
                now >= least,
                detail,
                limit=f"at least {least:.0%} of them",
                setting="gate.max_volume_drop",
                remedy="Check that the catalogue is whole, and spells ids as the logs do.",
            )

    def spread(self, listings: Listings) -> Check:
        # Weighted by clicks: rarely seen listings huddle together in a sound model too.
        clicks = np.asarray(listings.table[c.CLICKS], np.float32)
        centre = (clicks / clicks.sum()) @ listings.vectors
        cosine = float(centre @ centre)
        passed = cosine <= self.settings.max_mean_cosine
        detail = f"the listings of two random clicks have a mean cosine of {cosine:.3f}"
        return self._check(
            "not collapsed",
            len(listings.trained_rows),
            passed,
            detail,
            limit=f"at most {self.settings.max_mean_cosine:g}",
            setting="gate.max_mean_cosine",
            remedy="Lower train.learning_rate, or look for a listing that has most clicks.",
        )

    def agreement(self, assessment: "Assessment | None", listings: Listings) -> Check:
        name = "like the evaluated vectors"
        if assessment is None:
            return self._too_few(name, 0)
        share = share_still_near(assessment.neighbours, listings)
        passed = share >= self.settings.min_neighbour_overlap
        detail = f"{share:.0%} of the evaluated neighbours are still near"
        return self._check(
            name,
            len(assessment.neighbours),
            passed,
            detail,
            limit=f"at least {self.settings.min_neighbour_overlap:.0%}",
            setting="gate.min_neighbour_overlap",
            remedy="Look for a fault in the newest events, which only the last training saw.",
        )

    def _check(self, name: str, cases: int, passed: bool, detail: str, **advice: str) -> Check:
        if cases < self.settings.min_cases:
            return self._too_few(name, cases)
        return Check(name=name, outcome="passed" if passed else "failed", detail=detail, **advice)

    def _too_few(self, name: str, cases: int) -> Check:
        detail = f"{cases} cases, under {self.settings.min_cases}"
        return Check(name=name, outcome="skipped", detail=detail, setting="gate.min_cases")
