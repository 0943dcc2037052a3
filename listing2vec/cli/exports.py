"""`listing2vec export vectors` and `listing2vec export neighbours`."""

from typing import Annotated

import typer

from listing2vec.cli import options


def vectors(
    out: Annotated[
        str, typer.Option(metavar="FILE", help="Parquet (.parquet), or word2vec text (.txt, .vec).")
    ],
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Write every listing's vector, as it is served."""
    from listing2vec.model import load
    from listing2vec.workflow.exports import export_vectors

    model = load(store, version)
    print(f"Wrote {export_vectors(model, out):,} vectors of version {model.version} to {out}")


def neighbours(
    out: Annotated[str, typer.Option(metavar="FILE", help="Parquet (.parquet) or CSV (.csv).")],
    k: options.K = 12,
    any_market: options.AnyMarket = False,
    store: options.StoreUrl = options.DEFAULT_STORE,
    version: options.Version = None,
) -> None:
    """Write every listing's neighbours, a row for each pair."""
    from listing2vec.model import load
    from listing2vec.workflow.exports import export_neighbours

    model = load(store, version)
    rows = export_neighbours(model, out, k, same_market=not any_market)
    print(f"Wrote {rows:,} neighbours of version {model.version} to {out}")
