"""How a run ended."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from listing2vec.core.errors import GateRefused
from listing2vec.core.settings.run import RunSettings
from listing2vec.store.versions import VersionInfo

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    version: VersionInfo
    unchanged: bool = False
    """The store had a version of this very input, so nothing was computed."""


class RefusedRun(GateRefused):
    """Carries the outcome, so that a caller can still show the funnel and the metrics."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        version = self.outcome.version
        reasons = "".join(f"\n  {f.name}: {f.detail}" for f in version.manifest.verdict.failures)
        return (
            f"The gate refused version {version.name}, which is kept and not served:{reasons}\n"
            f"Inspect it with `listing2vec report --version {version.name}`. "
            "To override the gate, run again with --force."
        )


def warn_if_stale(newest: datetime | None, settings: RunSettings) -> None:
    if (
        newest
        and (hours := (datetime.now(UTC) - newest) / timedelta(hours=1)) > settings.stale_hours
    ):
        logger.warning(
            "The input is stale: its newest event, at %s UTC, is %.0f hours old "
            "(run.stale_hours = %g). Check that new logs are arriving.",
            f"{newest:%Y-%m-%d %H:%M}",
            hours,
            settings.stale_hours,
        )
