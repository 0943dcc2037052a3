"""Choosing the attributes and buckets of types from what the data has."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.catalogue import CATALOGUE_SCHEMA, aligned
from listing2vec.core.errors import SettingsError
from listing2vec.core.settings import Settings
from listing2vec.features.buckets import Attribute, spelled_alike
from listing2vec.features.guests import Users
from listing2vec.features.type_space import BOOKINGS, MEAN, Scheme
from listing2vec.logs.batches import located
from listing2vec.logs.numbers import to_numbers
from listing2vec.logs.texts import Column
from listing2vec.retrieval.listings import Listings

_PRICE_PER_GUEST = "price_per_guest"
_QUANTILES = np.arange(1, 8) / 8  # eight buckets, as the paper has for prices


def catalogue_columns(settings: Settings) -> list[str]:
    """The columns that types need from the listings file."""
    features = settings.features
    averaged = [name.removeprefix(MEAN) for name in features.user_columns if name.startswith(MEAN)]
    return list(dict.fromkeys([*features.listing_columns, *averaged]))


class ListingColumns:
    """Attributes with a row for each of a version's listings. One that is missing is all null."""

    def __init__(self, listings: Listings, catalogue: pa.Table, decimal: str | None) -> None:
        extra = aligned(catalogue, listings.listing_ids)
        self._columns = {name: extra[name] for name in extra.column_names} | {
            name: listings.table[name] for name in CATALOGUE_SCHEMA.names
        }
        price, capacity = self._columns[c.PRICE], self._columns[c.CAPACITY]
        per_guest = pc.divide(price, pc.if_else(pc.greater(capacity, 0), capacity, None))
        self._columns.setdefault(_PRICE_PER_GUEST, per_guest)
        self._size, self._decimal = len(listings), decimal

    def __contains__(self, name: str) -> bool:
        return self.column(name).null_count < self._size

    def column(self, name: str) -> Column:
        column = self._columns.get(name, pa.nulls(self._size, pa.string()))
        if pa.types.is_nested(column.type):
            raise SettingsError(
                f"The attribute {name} holds a list for each listing, which cannot make a type. "
                "Leave it out of features.listing_columns and features.user_columns."
            )
        return column

    def numbers(self, name: str) -> pa.Array:
        with located(f"The catalogue's column {name}"):
            return _as_numbers(self.column(name), self._decimal)

    def buckets(self, scheme: Scheme) -> list[Ints]:
        return [
            a.buckets(self.column(a.name) if a.edges is None else self.numbers(a.name))
            for a in scheme.listing
        ]

    def measures(self, scheme: Scheme) -> Floats:
        columns = [np.asarray(self.numbers(name)) for name in scheme.averaged]
        return np.column_stack([np.empty((self._size, 0)), *columns])


def choose_scheme(listings: ListingColumns, users: Users, settings: Settings) -> Scheme:
    """Those of the wanted attributes that the data has."""
    features, decimal = settings.features, settings.events.decimal

    def attribute(name: str, values: Column) -> Attribute:
        edges = features.edges.get(name, features.edges.get(name.removeprefix(MEAN)))
        is_number = name.startswith(MEAN) or pa.types.is_floating(values.type)
        if edges is None and not is_number:
            return Attribute(name=name, labels=_labels(values))
        if edges:
            return Attribute(name=name, edges=edges)
        numbers = np.asarray(_as_numbers(values, decimal).drop_null())
        quantiles = np.quantile(numbers, _QUANTILES) if len(numbers) else numbers
        return Attribute(name=name, edges=np.unique(quantiles).tolist())

    user = []
    for name in features.user_columns:
        if name == BOOKINGS:
            user.append(Attribute(name=name, edges=features.edges[name]))
        elif name.startswith(MEAN) and name.removeprefix(MEAN) in listings:
            user.append(attribute(name, listings.column(name.removeprefix(MEAN))))
        elif name in users.attributes.column_names:
            user.append(attribute(name, users.attributes[name]))
    listing = [attribute(n, listings.column(n)) for n in features.listing_columns if n in listings]
    return Scheme(listing=listing, user=user, decimal=decimal)


def _as_numbers(values: Column, decimal: str | None) -> pa.Array:
    """A flag is 1 or 0, so that its mean over a guest's bookings is a share."""
    is_flag = pa.types.is_boolean(values.type)
    return to_numbers(values.cast(pa.float64()) if is_flag else values, decimal)


def _labels(values: Column) -> list[str]:
    """A label that only one row has could name a person, and could not make a type."""
    labels, counts = pc.value_counts(spelled_alike(values).drop_null()).flatten()
    return sorted(labels.filter(pc.greater(counts, 1)).to_pylist())
