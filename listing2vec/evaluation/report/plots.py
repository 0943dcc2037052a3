"""The report's pictures.

Titles and legends are left to the page, so that no user's text meets matplotlib, which lacks
most scripts and reads dollar signs as mathematics.
"""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.quality import BookedRank
from listing2vec.evaluation.report.projection import Projection
from listing2vec.evaluation.report.structure import Clusters, Groups
from listing2vec.evaluation.report.wording import RANKERS
from listing2vec.retrieval.listings import Listings

_DISTINCT = ["#0f766e", "#e8820c", "#3b6fd4", "#c2388b", "#7cb518", "#7c4dcc", "#22b8cf", "#8d5524"]
_ORDERED = ["#f0c929", "#5ec962", "#21918c", "#3b528b", "#440154"]
_OTHER = "#c9cfd6"
_INK = "#5b6672"
_RANKER_COLOURS = dict(zip(RANKERS, _DISTINCT, strict=False))


@dataclass(frozen=True)
class Plot:
    title: str
    image: str
    """A data URL."""
    legend: list[tuple[str, str]] = field(default_factory=list)
    """Names with their colours."""


def loss_curve(losses: Sequence[float]) -> Plot:
    axes = _chart("Epoch", "Mean loss")
    axes.plot(range(1, len(losses) + 1), losses, "o-", color=_DISTINCT[0], markersize=3.5)
    return Plot("Loss by epoch", _image(axes))


def booked_rank(ranks: Sequence[BookedRank]) -> Plot:
    axes = _chart("Clicks left before the booking", "Mean rank (lower is better)")
    for rank in ranks:
        colour = _RANKER_COLOURS[rank.ranker]
        axes.plot(rank.clicks_left, rank.mean_rank, "o-", color=colour, markersize=3.5)
    axes.invert_xaxis()
    among = "the search's results" if ranks[0].candidates == "search" else "its market"
    legend = [(RANKERS[rank.ranker], _RANKER_COLOURS[rank.ranker]) for rank in ranks]
    return Plot(f"Rank of the booked listing among {among}", _image(axes), legend)


def tsne_maps(projection: Projection, listings: Listings) -> list[Plot]:
    """The map coloured by each attribute that the sample has, or else plain."""
    rows, points = projection.rows, projection.points
    markets = Groups.commonest(listings.table[c.MARKET].take(rows), len(_DISTINCT))
    types = Groups.commonest(listings.table[c.LISTING_TYPE].take(rows), len(_DISTINCT))
    plots = []
    for title, groups, colours in [
        ("By market", markets, _DISTINCT),
        ("By type", types, _DISTINCT),
        ("By price", Groups.price_bands(listings, rows), _ORDERED),
    ]:
        if groups.names:
            legend = list(zip(groups.names, colours, strict=False))
            legend += [("other or unknown", _OTHER)] * bool((groups.codes < 0).any())
            plots.append(Plot(title, _scatter(points, groups.codes, colours), legend))
    plain = np.zeros(len(rows), np.int32)
    return plots or [Plot("All sampled listings", _scatter(points, plain, _DISTINCT))]


def cluster_map(clusters: Clusters) -> Plot:
    longitudes, latitudes = clusters.places.T
    points = np.column_stack([longitudes * np.cos(np.radians(np.median(latitudes))), latitudes])
    # One mistyped coordinate would squeeze the whole market into a dot.
    reach = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    near = reach <= 3 * np.quantile(reach, 0.9)
    image = _scatter(points[near], clusters.codes[near], _DISTINCT)
    return Plot(clusters.market or "Listings without a market", image)


def _chart(across: str, up: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.1)).add_axes((0.13, 0.15, 0.85, 0.82))
    axes.set_xlabel(across, color=_INK, fontsize=9)
    axes.set_ylabel(up, color=_INK, fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.tick_params(length=0, labelcolor=_INK, labelsize=8.5)
    axes.grid(axis="y", color="#e6e9ed")
    axes.spines[:].set_visible(False)
    return axes


def _scatter(points: Floats, codes: Ints, colours: list[str]) -> str:
    axes = Figure(figsize=(3.4, 3.4)).add_axes((0, 0, 1, 1))
    order = np.argsort(codes >= 0, kind="stable")
    paint = np.array([*colours, _OTHER])[codes[order]]
    size = np.clip(8000 / len(points), 8, 28)
    axes.scatter(points[order, 0], points[order, 1], s=size, c=paint, linewidths=0, alpha=0.85)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    return _image(axes)


def _image(axes: Axes) -> str:
    picture = BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="png", dpi=170, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
