"""Commands that ask a version a question."""

import json
import logging
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any

import typer

from listing2vec.cli import options
from listing2vec.cli.tables import print_table, printable
from listing2vec.core import columns as c
from listing2vec.core.errors import UnknownListing

if TYPE_CHECKING:
    from listing2vec.model import Model, Neighbour

logger = logging.getLogger(__name__)

ListingId = Annotated[str, typer.Argument(help="A listing's id.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON object for each query.")]


def _filter(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Filters")


def similar(
    listing_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Listings' ids.")],
    k: options.K = 12,
    any_market: options.AnyMarket = False,
    as_json: AsJson = False,
    market: Annotated[str | None, _filter("In this market, instead of the listing's own.")] = None,
    listing_type: Annotated[str | None, _filter("Of this type.")] = None,
    min_price: Annotated[float | None, _filter("At this price or more.")] = None,
    max_price: Annotated[float | None, _filter("At this price or less.")] = None,
    min_capacity: Annotated[float | None, _filter("For this many guests or more.")] = None,
    allow: Annotated[list[str] | None, _filter("Only these. Repeatable.", "ID,ID")] = None,
    exclude: Annotated[list[str] | None, _filter("Never these. Repeatable.", "ID,ID")] = None,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Show the listings most like each given one."""
    from listing2vec.model import load

    model = load(store, version)
    filters: dict[str, Any] = {
        "market": market,
        "listing_type": listing_type,
        "min_price": min_price,
        "max_price": max_price,
        "min_capacity": min_capacity,
        "allow": _ids(model, allow),
        "exclude": _ids(model, exclude),
    }
    _check_name("--market", market, model.listings.labels(c.MARKET).names)
    _check_name("--listing-type", listing_type, model.listings.labels(c.LISTING_TYPE).names)
    unknown = []
    for listing_id in listing_ids:
        try:
            neighbours = model.similar(listing_id, k=k, same_market=not any_market, **filters)
        except UnknownListing as error:
            unknown.append(error)
            continue
        if as_json:
            _print_json(model, neighbours, listing_id=listing_id)
        else:
            print_neighbours(model, neighbours, listing_id)
            if len(listing_ids) > 1:
                print()
    for missing in unknown:
        logger.error("%s", missing)
    if unknown:
        raise typer.Exit(UnknownListing.exit_status)


def _check_name(option: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        close = ", ".join(map(repr, get_close_matches(name, known, n=5, cutoff=0))) or "none"
        logger.warning("No listing has %s %r. The nearest known: %s.", option, name, close)


def explain(
    listing_id: ListingId,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Say where a listing's vector came from, or why it has none."""
    from listing2vec.model import load

    for line in load(store, version).explain(listing_id).splitlines():
        print(printable(line))


def analogy(
    a: ListingId,
    b: ListingId,
    c: ListingId,
    k: options.K = 12,
    as_json: AsJson = False,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """A is to B as C is to what? `analogy man king woman` looks for queen."""
    from listing2vec.model import load

    model = load(store, version)
    (_print_json if as_json else print_neighbours)(model, model.analogy(a, b, c, k))


def cosine(
    a: ListingId,
    b: ListingId,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Print the cosine between two listings' vectors."""
    from listing2vec.model import load

    print(f"{load(store, version).cosine(a, b):.6f}")


def print_neighbours(
    model: "Model", neighbours: "Sequence[Neighbour]", query: str | None = None
) -> None:
    """A table of the neighbours and their attributes, under the query's own."""

    def row(listing_id: str, score: str, cosine: str) -> list[object]:
        listing = model.listing(listing_id)
        price = None if listing[c.PRICE] is None else f"{listing[c.PRICE]:,.2f}"
        attributes = [listing[c.MARKET], listing[c.LISTING_TYPE], price, listing[c.TITLE]]
        return [listing_id, score, cosine, *attributes]

    rows = [row(n.listing_id, f"{n.score:.3f}", f"{n.cosine:.3f}") for n in neighbours]
    print_table(
        ["listing", "score", "cosine", "market", "type", "price", "title"],
        rows if query is None else [row(query, "query", ""), *rows],
        right=["score", "cosine", "price"],
    )
    if not neighbours:
        logger.warning("No listing is eligible. Loosen the filters, or add --any-market.")


def _print_json(model: "Model", neighbours: "Sequence[Neighbour]", **query: str) -> None:
    found = [{c.LISTING_ID: n.listing_id, "score": n.score, "cosine": n.cosine} for n in neighbours]
    print(json.dumps({"version": model.version, **query, "neighbours": found}))


def _ids(model: "Model", values: list[str] | None) -> list[str] | None:
    """Split at commas, except where a whole value is a listing's id."""
    if values is None:
        return None
    lists = ([v] if v in model else v.split(",") for v in values)
    return [listing_id.strip() for ids in lists for listing_id in ids]
