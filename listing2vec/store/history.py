"""The moves of a pointer, from which every status follows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, Self

from listing2vec.core.record import Record
from listing2vec.store.manifest import Manifest

Reason = Literal["run", "refresh", "rollback", "alias set"]
Status = Literal[
    "served", "superseded", "unserved", "backfill", "refused", "rolled_back", "aliased"
]


class Move(Record):
    number: int
    """Counts from 1. Moves made before the store kept a history are all 0."""
    time: datetime | None = None
    """None for a move that nobody recorded, whose reason is then a guess."""
    reason: Reason
    version: str
    origin: str
    """The version that did the training of `version`."""
    withdrawn: list[str] = []
    """The versions that a rollback stepped back over."""


@dataclass(frozen=True)
class History:
    moves: list[Move]
    current: str | None
    """What the pointer names. None if it is absent or damaged."""

    @classmethod
    def guessed(
        cls, manifests: Sequence[Manifest], current: str | None, rolled_back: Collection[str]
    ) -> Self:
        """For a store without a history, from the order in which its versions were made."""
        names = [manifest.version for manifest in manifests]
        earlier = manifests[: names.index(current)] if current in names else manifests
        served = [m for m in earlier if _was_served(m, manifests) and m.version not in rolled_back]
        served += [m for m in manifests if m.version in rolled_back and m.version != current]
        served += [m for m in manifests if m.version == current]
        moves = [
            Move(
                number=0,
                reason="refresh" if m.refreshed_from else "run",
                version=m.version,
                origin=m.origin,
                withdrawn=[m.version] if m.version in rolled_back and m.version != current else [],
            )
            for m in served
        ]
        return cls(moves, current)

    @property
    def position(self) -> int:
        return self.moves[-1].number if self.moves else 0

    @property
    def last_change(self) -> int:
        """The number of the last move that was no refresh."""
        return max((move.number for move in self.moves if move.reason != "refresh"), default=0)

    @property
    def served_origin(self) -> str | None:
        """The version that did the served one's training."""
        return next((move.origin for move in self.moves if move.version == self.current), None)

    @cached_property
    def standing(self) -> list[Move]:
        """The last move to each version that no rollback has withdrawn, oldest first."""
        moves: dict[str, Move] = {}
        for move in self.moves:
            moves.pop(move.version, None)
            moves[move.version] = move
            for name in move.withdrawn:
                moves.pop(name, None)
        return list(moves.values())

    @cached_property
    def named(self) -> set[str]:
        """The versions that were ever served, alone or as the training under a refresh."""
        return {name for move in self.moves for name in (move.version, move.origin)}

    def status(self, manifest: Manifest) -> Status:
        name = manifest.version
        if name == self.current:
            return "served"
        if any(name in (move.version, move.origin) for move in self.standing):
            return "superseded"
        if name in self.named:
            return "rolled_back"
        if manifest.verdict.refused:
            return "refused"
        return "backfill" if manifest.backfill else "unserved"

    def fallbacks(self, *, other_training: bool = False) -> list[str]:
        """What a rollback may go back to, the last served first."""
        shunned = self.served_origin if other_training else None
        earlier = [m for m in self.standing if m.version != self.current and m.origin != shunned]
        return [move.version for move in reversed(earlier)]

    def served_after(self, name: str) -> list[str] | None:
        """The standing versions that followed this one, or None if it is not standing itself."""
        names = [move.version for move in self.standing]
        return names[names.index(name) + 1 :] if name in names else None

    def since(self, position: int) -> list[Move]:
        return [move for move in self.moves if move.number > position]

    def unrecorded_move(self, manifest: Manifest) -> Move:
        """The move of a writer that has not recorded it: one that died, or an older release."""
        reason: Reason = "run"
        if any(move.version == manifest.version for move in self.moves):
            reason = "rollback"
        elif self.moves and self.moves[-1].origin == manifest.origin:
            reason = "refresh"
        return Move(
            number=self.position + 1,
            reason=reason,
            version=manifest.version,
            origin=manifest.origin,
            withdrawn=self.served_after(manifest.version) or [],
        )


def _was_served(manifest: Manifest, manifests: Sequence[Manifest]) -> bool:
    """A training was not, if the next thing to happen was a refresh of an older one."""
    if manifest.verdict.refused or manifest.backfill or manifest.no_serve or manifest.alias:
        return False
    following = next((m for m in manifests if m.created > manifest.created), None)
    return bool(manifest.refreshed_from) or not (
        following and following.refreshed_from not in (None, manifest.version)
    )
