"""Columns of numbers and of yes-or-no values, as people and spreadsheets write them."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.logs.clues import Ambiguous, Clues
from listing2vec.logs.texts import Column, contains, is_list, plain, to_text

_NO_VALUE = r"(?i)^(-|\[\]|\{\}|\\N|<?na>?|#?n/a|nan|null|none|unknown|[+-]?inf(inity)?)$"
_UNIT = r"[A-Z]{0,2}\p{Sc}|[A-Z]{3}|kr\.?|zł|Kč|円|元"
_DECORATION = rf"^(-?)(?:{_UNIT})|(?:{_UNIT}|%|s|secs?|seconds)$"
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?$"
_PLAINLY_WITH_POINT = r"^-?\d+\.(\d\d?|\d{4,})$"
_POINT, _COMMA = "a number that needs a decimal point", "a number that needs a decimal comma"
_YES = ["true", "t", "yes", "y", "1", "1.0", "active"]
_NO = ["false", "f", "no", "n", "0", "0.0", "inactive"]


def to_numbers(column: Column, decimal: str | None = None, clues: Clues | None = None) -> pa.Array:
    """Finite floats, null where a cell is empty or unreadable. Durations become seconds.

    `$1,200.00`, `1.200,00` and `1 200` are all read. In `1,200` the comma means what `decimal`
    says, or else what it does in the column's other values.
    """
    array = plain(column)
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return _finite(array.cast(pa.float64(), safe=False))
    if pa.types.is_duration(array.type):
        return pc.divide(array, pa.scalar(1, pa.duration("s")))
    text, clues = to_text(array), clues or Clues()
    clues.note(_POINT, pc.any(pc.match_substring_regex(text[:1000], _PLAINLY_WITH_POINT)).as_py())
    with_point = decimal == "." or (decimal is None and clues.has_seen(_POINT))
    if with_point or pa.types.is_decimal(array.type) or not contains(text, "."):
        with suppress(pa.ArrowInvalid):
            text[:64].cast(pa.float64())  # a cast that fails is slow, so a few cells go first
            return _finite(text.cast(pa.float64()))
    distinct = text.dictionary_encode()
    return _finite(_written_numbers(distinct.dictionary, decimal, clues)).take(distinct.indices)


def to_integers(
    column: Column, kind: pa.DataType, decimal: str | None = None, clues: Clues | None = None
) -> pa.Array:
    """Integers of this type, null where a cell is empty, unreadable, fractional or too large."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        column[:64].cast(kind)
        return plain(column).cast(kind)
    numbers = to_numbers(column, decimal, clues)
    small = pc.less(pc.abs(numbers), 2.0 ** min(kind.bit_width - 1, 53))
    return pc.if_else(pc.and_(small, pc.equal(numbers, pc.floor(numbers))), numbers, None).cast(
        kind
    )


def to_booleans(column: Column) -> pa.Array:
    """True or false, null where a cell is empty or unreadable."""
    words = pc.utf8_lower(to_text(column))
    return pc.less(pc.index_in(words, pa.array(_YES + _NO)), len(_YES))


def unreadable(column: Column, converted: pa.Array) -> pa.Array:
    """Which cells held something, other than a word for "no value", and were converted to null."""
    if converted.null_count == column.null_count:
        return pa.repeat(False, len(column))
    if is_list(plain(column)):
        filled = pc.greater(pc.list_value_length(plain(column)), 0).fill_null(False)
        return pc.and_(converted.is_null(), filled)
    text = to_text(pc.if_else(converted.is_null(), plain(column), None))
    return pc.invert(pc.match_substring_regex(text, _NO_VALUE)).fill_null(False)


def _finite(numbers: pa.Array) -> pa.Array:
    finite = pc.is_finite(numbers)
    return numbers if pc.all(finite).as_py() else pc.if_else(finite, numbers, None)


def _written_numbers(written: pa.Array, decimal: str | None, clues: Clues) -> pa.Array:
    text = pc.replace_substring(pc.utf8_normalize(written, "NFKC"), "\u2212", "-")
    text = pc.replace_substring_regex(text, "[ '\u2019](\\d{3})", r"\1")
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, _DECORATION, r"\1"))
    by_point = _read(text, _WITH_POINT, thousands=",")
    by_comma = _read(text, _WITH_COMMA, thousands=".")
    clues.note(_POINT, pc.and_(by_point.is_valid(), by_comma.is_null()).true_count)
    clues.note(_COMMA, pc.and_(by_comma.is_valid(), by_point.is_null()).true_count)
    doubtful = written.filter(pc.not_equal(by_point, by_comma))
    if decimal is None and len(doubtful) and clues.holds(_POINT) != clues.holds(_COMMA):
        decimal = "." if clues.holds(_POINT) else ","
    if decimal is None:
        # With nothing against it, a point is decimal except after €, and a comma is not after $.
        doubtful = doubtful.filter(pc.match_substring_regex(doubtful, r"^[^$£¥₹]*,|^€.*\."))
        if len(doubtful):
            raise Ambiguous(
                f"The mark in {doubtful[0].as_py()!r} could set off decimals or thousands. "
                'Set events.decimal to the decimal mark, "." or ",".'
            )
    return pc.coalesce(by_comma, by_point) if decimal == "," else pc.coalesce(by_point, by_comma)


def _read(text: pa.Array, pattern: str, thousands: str) -> pa.Array:
    fitting = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    digits = pc.replace_substring(fitting, thousands, "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())
