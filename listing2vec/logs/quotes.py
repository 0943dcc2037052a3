"""Where a stretch of CSV text may end, given that a quoted cell can hold line breaks.

CSV parsers let an unclosed quote swallow the rows after it, so quoting is checked before parsing.
"""

import re
from collections.abc import Callable

import pyarrow.compute as pc


class UnclosedQuote(Exception):
    def __init__(self, lines_before: int) -> None:
        self.lines_before = lines_before


def whole_rows(text: str, more: Callable[[], str], separator: str) -> str:
    """`text`, extended to the end of a row. A quoted cell must close within one call of `more`."""
    if '"' not in text:
        return text
    # Arrow's matcher is many times faster, but only Python's says where the match stopped.
    if pc.match_substring_regex(text, f"^{_rows(separator, '*')}$").as_py():
        return text
    rows, good = re.compile(_rows(separator, "*+")), 0
    while good < (end := len(text)):
        text += more()
        good = match.end() if (match := rows.match(text, good)) else good
        if good < end:
            raise UnclosedQuote(text.count("\n", 0, good))
    return text


def unpadded(text: str, separator: str) -> str:
    """Remove the space between a separator and an opening quote, which would hide the quote."""
    mark = re.escape(separator)
    return re.sub(rf'({mark}) "(?!"[^{mark}\n])', r'\1"', text)


def _rows(separator: str, many: str) -> str:
    mark = rf"\x{ord(separator):02x}"
    quoted = rf'"(?:[^"]+|""){many}" *'
    quoted_in_part = rf'"(?:[^"\n]+|""){many}"[^"{mark}\n][^{mark}\n]*'
    bare = rf'[^"{mark}\n][^{mark}\n]*'
    cell = f"(?:{quoted}|{quoted_in_part}|{bare}|)"
    return rf"(?:{cell}(?:{mark}{cell})*(?:\n|$)){many}"
