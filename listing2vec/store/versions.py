"""Versions as the store lists them: their names and statuses."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from listing2vec.store.manifest import Manifest

Status = Literal["served", "superseded", "unserved", "backfill", "refused", "rolled_back"]
"""`unserved` passed the gate and is newer than the served version, as happens under a hold."""


@dataclass(frozen=True)
class VersionInfo:
    name: str
    manifest: Manifest
    status: Status

    @property
    def trusted(self) -> bool:
        """Neither refused by the gate nor rolled back by the operator."""
        return self.status not in ("refused", "rolled_back")


@dataclass(frozen=True)
class StoredVersion:
    """A version's files, on this machine and verified."""

    name: str
    folder: Path
    manifest: Manifest


def version_name(created: datetime) -> str:
    """Names sort by time, and two machines never choose the same."""
    return f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def status_of(manifest: Manifest, served: Manifest | None, rolled_back: bool) -> Status:
    if served and manifest.version == served.version:
        return "served"
    if rolled_back:
        return "rolled_back"
    if manifest.verdict.refused:
        return "refused"
    if manifest.backfill:
        return "backfill"
    return "unserved" if served and manifest.created > served.created else "superseded"
