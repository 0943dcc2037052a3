"""What training returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from listing2vec.core.arrays import mapped
from listing2vec.core.record import Record
from listing2vec.core.sessions import IDS_FILE

_IDS = TypeAdapter(list[str])


class TrainingSummary(Record):
    """How a training went. The counts are those left after `min_count`."""

    backend: str
    device: str
    threads: int
    sessions: int
    listings: int
    clicks: int
    bookings: int
    losses: list[float]
    """Mean loss of a positive pair and its negatives, per epoch."""
    clicks_per_second: float


@dataclass(frozen=True)
class Embeddings:
    """Vectors as trained: a float32 row for each listing that passed `min_count`."""

    listing_ids: list[str]
    vectors: NDArray[np.float32]
    summary: TrainingSummary

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls(
            _IDS.validate_json((folder / IDS_FILE).read_bytes()),
            mapped(folder / "vectors.npy"),
            TrainingSummary.model_validate_json((folder / "summary.json").read_bytes()),
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / IDS_FILE).write_bytes(_IDS.dump_json(self.listing_ids))
        np.save(folder / "vectors.npy", self.vectors)
        (folder / "summary.json").write_text(self.summary.model_dump_json(), encoding="utf-8")
