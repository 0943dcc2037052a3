"""Columns of ids, labels and lists of ids, from text or typed cells."""

from collections import Counter
from collections.abc import Collection
from typing import TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.errors import InputError

Column: TypeAlias = pa.Array | pa.ChunkedArray

_SPACES = " \t\n\r\0\u00a0\u200b\u202f\u3000\ufeff"
_ROUNDED = r"^-?\d([.,]\d+)?[eE]\+\d+$|^\d{17,}\.0$"
_WHOLE_FLOAT = r"^(\d+)\.0+$"
_MISSING = pa.scalar(None, pa.string())


def plain(column: Column) -> pa.Array:
    """One array, without dictionary encoding."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def to_text(column: Column) -> pa.Array:
    """Strings without surrounding spaces. An empty cell is null."""
    array = plain(column)
    if isinstance(array.type, pa.UuidType):
        distinct = array.storage.dictionary_encode()
        spelled = [str(UUID(bytes=value)) for value in distinct.dictionary.to_pylist()]
        return pa.array(spelled, pa.string()).take(distinct.indices)
    try:
        text = array.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Values of type {array.type} cannot be used. Export text.") from None
    if not _is_bare(text):
        text = pc.utf8_trim(text, _SPACES)
    lengths = pc.binary_length(text)
    return _without(text, pc.equal(lengths, 0)) if pc.min(lengths).as_py() == 0 else text


def to_labels(column: Column) -> pa.Array:
    """Text in which names that look alike are alike, however their accents and spaces are coded."""
    distinct = to_text(column).dictionary_encode()
    labels = pc.replace_substring(pc.utf8_normalize(distinct.dictionary, "NFC"), "\u00a0", " ")
    return labels.take(distinct.indices)


def to_ids(column: Column, null_ids: Collection[str] = ()) -> pa.Array:
    """Ids as strings, null where missing. Ids that lost digits as floats are refused."""
    array = plain(column)
    ids = to_text(_whole(array) if pa.types.is_floating(array.type) else array)
    if not _is_bare(ids):
        rounded = ids.filter(pc.match_substring_regex(ids, _ROUNDED))
        if len(rounded):
            raise _rounded(rounded[0].as_py())
        _refuse_objects(ids)
    spellings = {s for name in null_ids for s in (name, name.lower(), name.upper(), name.title())}
    if spellings:
        ids = _without(ids, pc.is_in(ids, pa.array(spellings, pa.string())))
    # pandas writes a whole column of integers as 12.0 once it has a gap.
    if _all_match(ids[:64], _WHOLE_FLOAT) and _all_match(ids, _WHOLE_FLOAT):
        return pc.replace_substring_regex(ids, _WHOLE_FLOAT, r"\1")
    return ids


def to_id_lists(column: Column, separator: str | None = None) -> pa.Array:
    """Lists of ids from lists, or from text such as `a|b` or `["a", "b"]`. Empty is null."""
    lists = plain(column)
    if not hasattr(lists.type, "value_type"):
        text = to_text(lists)
        _refuse_objects(text)
        bracketed = pc.starts_with(text, "[")
        if pc.any(bracketed).as_py():
            bare = pc.replace_substring_regex(text, r"""^\[|\]$|["']""", "")
            text = to_text(pc.if_else(bracketed, bare, text))
        found = (mark for mark in "|;" if pc.any(pc.match_substring(text, mark)).as_py())
        lists = pc.split_pattern(text, separator or next(found, ","))
    ids = to_ids(pc.list_flatten(lists))
    if not ids.null_count:
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    else:
        owners = pc.list_parent_indices(lists).filter(ids.is_valid())
        lengths = np.bincount(owners.to_numpy(), minlength=len(lists))
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, ids.drop_null(), mask=pa.array(lengths == 0))


def tally(column: Column) -> Counter[str]:
    """How often each value occurs."""
    values, counts = pc.value_counts(column).flatten()
    return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))


def _is_bare(text: pa.Array) -> bool:
    """Whether all is ASCII without a space, quote, plus or point, as most ids are."""
    data = np.frombuffer(text.buffers()[2] or b"", np.int8)
    return bool(data.min(initial=127) > ord("+")) and ord(".") not in data


def _refuse_objects(text: pa.Array) -> None:
    for start in ('{"', "[{"):
        if len(objects := text.filter(pc.starts_with(text, start))):
            raise InputError(
                f"{objects[0].as_py()[:60]} holds objects, not ids. Export the ids alone, or map "
                'a single id by its path, as in listing_id = "item.id".'
            )


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


def _without(text: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, _MISSING, text) if pc.any(unwanted).as_py() else text


def _whole(floats: pa.Array) -> pa.Array:
    floats = pc.if_else(pc.is_nan(floats), None, floats)
    exact_below = 2.0 ** (np.finfo(floats.type.to_pandas_dtype()).nmant + 1)
    inexact = pc.or_(
        pc.greater_equal(pc.abs(floats), exact_below), pc.not_equal(floats, pc.floor(floats))
    )
    if pc.any(inexact).as_py():
        raise _rounded(str(floats.filter(inexact)[0]))
    return floats.cast(pa.int64())


def _rounded(example: str) -> InputError:
    return InputError(
        f"The id {example} was stored as a floating-point number, as spreadsheets do, and has lost "
        "digits. Export the column again as text, or name an intact one under events.columns or "
        "listings.columns."
    )


def inert(column: Column) -> Column:
    """Text with an apostrophe before whatever a spreadsheet would run as a formula."""
    guarded = pc.replace_substring_regex(column, r"^[=+\-@\t\r]", r"'\0", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, r"^-\d+$"), column, guarded)
