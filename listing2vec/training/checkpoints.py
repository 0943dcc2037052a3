"""The state after an epoch, kept so that a killed training can go on from there."""

import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ragged
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """One file, replaced atomically. It is not synced: its checksums expose a torn one."""

    path: Path
    fingerprint: str

    @classmethod
    def of(
        cls,
        path: Path,
        sessions: Sessions,
        rejections: Ragged | None,
        vocabulary: Vocabulary,
        settings: TrainSettings,
        first_weights: NDArray[np.float32],
    ) -> Self:
        arrays: list[NDArray[Any]] = [first_weights, vocabulary.row_of, vocabulary.market_offsets]
        for lists in (sessions.clicks, sessions.bookings, rejections):
            arrays += [] if lists is None else [lists.flat, lists.offsets]
        digests = [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
        method = settings.model_dump_json(exclude={"device", "backend", "threads"})
        return cls(path, f"{digests} {method}")

    def restore(self, weights: NDArray[np.float32]) -> list[float]:
        """Fill `weights` if the file is from this training, and return its epochs' losses."""
        if not self.path.exists():
            return []
        try:
            with self.path.open("rb") as file, np.load(file) as saved:
                if saved["fingerprint"] != self.fingerprint:
                    logger.info("Not resuming: the training's data or settings have changed.")
                    return []
                losses: list[float] = saved["losses"].tolist()
                weights[:] = saved["weights"]
        except (OSError, ValueError, EOFError, KeyError, BadZipFile) as error:
            logger.warning("Not resuming: %s is damaged (%s).", self.path, error)
            return []
        logger.info("Resuming training after epoch %d.", len(losses))
        return losses

    def save(self, weights: NDArray[np.float32], losses: list[float]) -> None:
        """Training can finish without its checkpoint, so a failure only warns."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._partial.open("wb") as file:
                np.savez(file, fingerprint=self.fingerprint, losses=losses, weights=weights)
            self._partial.replace(self.path)
        except OSError as error:
            logger.warning("Cannot write the checkpoint %s: %s.", self.path, error.strerror)

    def remove(self) -> None:
        for path in (self.path, self._partial):
            if path.exists():
                path.unlink()

    @property
    def _partial(self) -> Path:
        return self.path.with_name(self.path.name + ".partial")
