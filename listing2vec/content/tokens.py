"""Splitting text into tokens, and hashing those."""

import re
import unicodedata
from collections.abc import Iterable
from zlib import crc32

_WORD = re.compile(r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u2000-\u206f\u3000-\u303f]+")
"""A run of anything but spaces and punctuation. `\\w` would cut Indic words at each vowel sign."""
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]+)")
"""Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, where spaces do not separate words."""
_LONGEST_TEXT = 2000
"""Only this many characters are read. The rest of a long text adds cost and little else."""


def words(text: str) -> list[str]:
    """Return a text's words in lower case. A script without spaces gives pairs of characters."""
    text = text[:_LONGEST_TEXT]
    if text.isascii():
        return _WORD.findall(text.lower())
    parts = _UNSPACED.split(unicodedata.normalize("NFKC", text).casefold())
    pairs = [run[n : n + 2] for run in parts[1::2] for n in range(max(1, len(run) - 1))]
    return [word for part in parts[::2] for word in _WORD.findall(part)] + pairs


def checksum(token: str) -> int:
    """Return a token's hash. It is never zero, which is left for padding."""
    return crc32(token.encode(errors="replace")) or 1


def checksums(tokens: Iterable[str]) -> list[int]:
    """Return the hash of each distinct token."""
    return list(map(checksum, dict.fromkeys(tokens)))
