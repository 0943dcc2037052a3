"""Matching a file's column names to ours."""

from collections.abc import Iterable, Mapping, Sequence

from listing2vec.core import columns as c
from listing2vec.core.columns import name_key
from listing2vec.core.errors import InputError


def sought(ours: Iterable[str], mapping: Mapping[str, str]) -> frozenset[str]:
    """Every name under which `bind` may find one of our columns."""
    return frozenset(name for our in ours for name in (our, mapping.get(our)) if name)


def bind(header: Sequence[str], ours: Iterable[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Our name to the header's, for each of `ours` that the header has.

    A column is sought under its mapped name, then under our own unless the mapping uses that for
    another column. So one mapping serves files from before and after a renaming.
    """
    taken = {name_key(name) for name in mapping.values()}
    bound = {}
    for our in ours:
        if mapping.get(our) == "":
            continue
        found = _find(header, mapping[our]) if our in mapping else None
        if found is None and name_key(our) not in taken:
            found = _find(header, our)
        if found is not None:
            bound[our] = found
    return bound


def missing_column(
    our: str, header: Sequence[str], mapping: Mapping[str, str], section: str
) -> InputError:
    name = f"{mapping[our]!r} (for {our})" if mapping.get(our) else our
    if our == c.USER_ID and section == "events":
        name += f" or {c.SESSION_ID}"
    shown = ", ".join(repr(column[:40]) for column in header[:40])
    return InputError(
        f"There is no column {name}. The columns are: {shown}. Set {section}.columns.{our} to "
        "the right one; `listing2vec init` writes such settings."
    )


def _find(header: Sequence[str], name: str) -> str | None:
    exact = [column for column in header if column == name]
    alike = exact or [column for column in header if name_key(column) == name_key(name)]
    if len(alike) > 1:
        raise InputError(
            f"The columns {alike[0]!r} and {alike[1]!r} could both be {name}. Rename one."
        )
    return alike[0] if alike else None
