"""Splitting text and places into tokens."""

import math
import re
import unicodedata
from typing import Any

_WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f]+")
"""A run of anything but spaces and punctuation. `\\w` would cut Indic words at each vowel sign."""
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]+)")
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, where spaces do not part words."""
_LONGEST_TEXT = 2000
"""Characters of a text that are read. The rest of a long description adds cost and little else."""
_CELL_DEGREES = (0.01, 0.04, 0.16, 0.64)
"""Sides of the map's grids: from about 1 km, a few streets, to about 70 km, a region."""


def words(text: str) -> list[str]:
    """A text's words without case. A script that has no spaces gives pairs of characters."""
    text = text[:_LONGEST_TEXT]
    if text.isascii():
        return _WORD.findall(text.lower())
    parts = _UNSPACED.split(unicodedata.normalize("NFKC", text).casefold())
    pairs = [run[n : n + 2] for run in parts[1::2] for n in range(max(1, len(run) - 1))]
    return [word for part in parts[::2] for word in _WORD.findall(part)] + pairs


def grid_cells(place: Any) -> list[str]:
    """The cells that hold a latitude and longitude, one on each grid."""
    latitude, longitude = place
    return [
        f"{side} {math.floor(latitude / side)} {math.floor(longitude / side)}"
        for side in _CELL_DEGREES
    ]
