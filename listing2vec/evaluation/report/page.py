"""Writing report.html."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from listing2vec.evaluation.report import wording
from listing2vec.evaluation.report.projection import Projection
from listing2vec.evaluation.report.structure import clusters_on_the_map, cosines_by_attribute
from listing2vec.retrieval.listings import Listings
from listing2vec.store.manifest import Manifest

REPORT_FILE = "report.html"
_EARLIER_VERSIONS = 14


def write_report(folder: Path, manifest: Manifest, earlier: Sequence[Manifest] = ()) -> Path:
    """Add the report and the t-SNE map to an unpublished version's retrieval files."""
    # Imported here because the server reads the t-SNE map through this package.
    from listing2vec.evaluation.report import plots

    listings = Listings.open(folder)
    projection = Projection.fit(listings)
    if projection:
        projection.save(folder)

    ranks = [r for r in manifest.metrics.booked_ranks if r.clicks_left] if manifest.metrics else []
    newest_first = sorted(earlier, key=lambda version: version.created, reverse=True)
    page = _templates().get_template("report.html")
    text = page.render(
        manifest=manifest,
        earlier=newest_first[:_EARLIER_VERSIONS],
        loss=plots.loss_curve(manifest.training.losses),
        booked=plots.booked_rank(ranks) if ranks else None,
        projection=projection,
        maps=plots.tsne_maps(projection, listings) if projection else [],
        cosines=cosines_by_attribute(listings),
        clusters=[plots.cluster_map(market) for market in clusters_on_the_map(listings)],
    )
    (folder / REPORT_FILE).write_text(text, encoding="utf-8")
    return folder / REPORT_FILE


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals["wording"] = wording
    templates.filters |= {"number": "{:,.0f}".format, "percent": "{:.1%}".format}
    return templates
