"""A user's smaller files, such as a catalogue, read whole."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.errors import InputError
from listing2vec.core.settings import Settings
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.batches import Batch, Wanted, located
from listing2vec.logs.formats import read_batches, readable
from listing2vec.logs.names import bind, missing_column, sought
from listing2vec.logs.rejects import Rejects, bad_rows
from listing2vec.logs.sources import find_sources
from listing2vec.logs.texts import to_ids

_IDS = (c.LISTING_ID, c.USER_ID, c.SESSION_ID)


def read_table(location: str, settings: Settings, required: Sequence[str]) -> pa.Table:
    """All the rows and columns of a file, a folder or a glob, in order.

    The `required` columns are found as in events, and get our names; ids among them become
    strings. Other columns keep their names, and their types in Parquet. Otherwise they are text.
    """
    mapping = settings.events.columns
    wanted = Wanted(sought(required, mapping), others=True)
    parts = []
    for batch in read_whole(location, settings.events, wanted):
        cells = batch.cells
        with located(location):
            bound = require(cells.column_names, required, mapping, "events")
            ours = {their: our for our, their in bound.items()}
            named = {ours.get(n, n): cells[at] for at, n in enumerate(cells.column_names) if n}
            if len(named) < sum(map(bool, cells.column_names)):
                raise InputError("Two columns have the same name. Rename one.")
            parts.append(pa.table(named | {n: to_ids(named[n]) for n in _IDS if n in bound}))
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files of {location} disagree: {error}. Save them alike.") from None


def read_whole(location: str, settings: EventSettings, wanted: Wanted) -> Iterator[Batch]:
    """Every batch at `location`, whose formats go by their endings. Malformed rows are judged."""
    by_ending = settings.model_copy(update={"format": "auto"})
    rejects, rows, empty = Rejects(), 0, True
    for source in readable(find_sources([location]), by_ending):
        for pending in read_batches(source, by_ending, wanted):
            batch = pending()
            rows, empty = rows + len(batch.lines) + len(batch.malformed), False
            rejects.add(bad_rows(source, batch, {}))
            yield batch
    if empty:
        raise InputError(f"{location} is empty. Check the path, or export it again.")
    rejects.judge(rows, settings.max_bad_share)


def require(
    header: Sequence[str], ours: Sequence[str], mapping: Mapping[str, str], section: str
) -> dict[str, str]:
    """As `bind`, but every column must be there."""
    bound = bind(header, ours, mapping)
    for our in ours:
        if our not in bound:
            raise missing_column(our, header, mapping, section)
    return bound
