import re
from html.parser import HTMLParser

import numpy as np
import pytest

from listing2vec.core.quality import BookedRank, Check, Estimate, Evaluation, Score, Verdict
from listing2vec.evaluation.report import summary, write_report
from listing2vec.evaluation.report.projection import Projection
from listing2vec.evaluation.report.structure import clusters_on_the_map, cosines_by_attribute
from listing2vec.retrieval.listings import Listings
from listing2vec.store.store import Store
from tests.cli.commands import cli
from tests.serving.shop import MARKUP
from tests.stores import marketplace, publish


class Page(HTMLParser):
    """A report's words by section, in order, and the addresses that it refers to."""

    def __init__(self, path):
        super().__init__()
        self.sections, self.addresses, self._section = {}, [], None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "section":
            self._section = attributes["id"]

    def handle_endtag(self, tag):
        if tag == "section":
            self._section = None

    def handle_data(self, data):
        if self._section:
            text = self.sections.get(self._section, "")
            self.sections[self._section] = re.sub(r"\s+", " ", f"{text} {data}")


def version_of(store, *arguments, **facts):
    manifest = publish(store, *arguments, **facts)
    return Store(store).fetch(manifest.version)


def metrics(**hit_rates):
    def score(ranker, hr):
        rate = Estimate(value=hr, low=hr - 0.01, high=hr + 0.01)
        keys = {"task": "similar", "scope": "same_market", "ranker": ranker, "group": "all"}
        rates = {"hr": rate, "mrr": rate, "ndcg": rate}
        return Score(**keys, **rates, cases=900, coverage=0.5, popularity_bias=0.5)

    booked = BookedRank(
        ranker="cosine", candidates="market", clicks_left=[2, 1], mean_rank=[7.3, 4], cases=[5, 9]
    )
    return Evaluation(
        k=20,
        held_out_sessions=300,
        cross_market_share=0,
        chance_hr=0.01,
        scores=[score(*pair) for pair in hit_rates.items()],
        booked_ranks=[booked],
    )


@pytest.fixture
def refused(tmp_path):
    checks = [
        Check(name="volume", outcome="passed", detail="clicks rose"),
        Check(name="popularity", outcome="failed", detail="worse | than <b>popularity</b>"),
    ]
    return version_of(
        tmp_path / "refused",
        **marketplace(listings=120),
        metrics=metrics(model=0.123, covisits=0.456),
        verdict=Verdict(checks=checks),
        neighbours_kept=0.7,
        warnings=[MARKUP],
    )


def test_the_report_leads_with_the_verdict_and_holds_every_part(refused):
    earlier = refused.manifest.model_copy(update={"version": "old", "metrics": metrics(model=0.78)})
    unscored = refused.manifest.model_copy(update={"metrics": None})
    page = Page(write_report(refused.folder, refused.manifest, [earlier, unscored]))

    assert next(iter(page.sections)) == "verdict"
    for section, words in {
        "verdict": "Refused by the gate failed Popularity worse | than <b>popularity</b>",
        "funnel": "Rows read 120",
        "training": "Loss by epoch",
        "metrics": "Co-visit counts 45.6% 44.6% to 46.6%",
        "versions": "old refused 78.0%",
        "booked": "2 5 7.3",
        "tsne": "By type",
        "cosines": "within",
        "clusters": "M2",
        "change": "30.0% are new",
    }.items():
        assert words in page.sections[section]
    assert MARKUP in page.sections["verdict"]
    assert sum(address.startswith("data:image") for address in page.addresses) == 8
    assert all(address.startswith("data:") for address in page.addresses)


def test_the_summary_leads_with_the_verdict_and_escapes_what_users_wrote(refused):
    text = summary(refused.manifest)
    assert text.startswith("# Refused by the gate")
    assert r"| failed | worse \| than \<b\>popularity\</b\> |" in text
    assert "| Co-visit counts | 45.6% |" in text
    assert not re.search(r"(?<!\\)<", text)


@pytest.mark.parametrize(
    ("outcomes", "overridden", "headline"),
    [
        ([], False, "Not checked by the gate"),
        (["skipped"], False, "Not checked by the gate"),
        (["passed", "skipped"], False, "Passed the gate, with 1 of 2 checks skipped"),
        (["passed"], False, "Passed the gate"),
        (["failed"], True, "Failed the gate, which was overridden"),
    ],
)
def test_the_headline_claims_no_more_than_was_checked(shop_model, outcomes, overridden, headline):
    checks = [Check(name="c", outcome=outcome, detail="") for outcome in outcomes]
    verdict = Verdict(checks=checks, overridden=overridden)
    text = summary(shop_model.manifest.model_copy(update={"verdict": verdict}))
    assert text.splitlines()[0] == f"# {headline}"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments",
    [
        {"vectors": {"only": [1.0]}},
        {"vectors": marketplace(listings=40)["vectors"]},
        marketplace(listings=40, dim=1, markets=2),
        marketplace(listings=40, markets=40),
        marketplace(listings=40, markets=1) | {"vectors": {f"L{n}": [1, 2] for n in range(40)}},
        {
            "vectors": marketplace(listings=40)["vectors"],
            "catalogue": [
                {"listing_id": f"L{n}", "market": "東京", "price": 5, "latitude": 1, "longitude": 1}
                for n in range(35)
            ],
        },
    ],
    ids=["one listing", "no catalogue", "one dimension", "lone markets", "collapsed", "all alike"],
)
def test_sparse_data_still_gives_a_report(tmp_path, arguments):
    version = version_of(tmp_path, **arguments)
    page = Page(write_report(version.folder, version.manifest))
    assert "no metrics" in page.sections["metrics"]
    assert not re.search(r"\b(nan|inf|None)\b", " ".join(page.sections.values()))


def test_planted_types_and_districts_show_and_prices_do_not(tmp_path):
    rng = np.random.default_rng(0)
    catalogue, vectors = [], {}
    for n in range(600):
        kind, district = n % 2, n // 2 % 3
        place = {"latitude": district, "longitude": rng.normal(), "price": rng.uniform(20, 200)}
        catalogue.append({"listing_id": f"L{n}", "listing_type": f"T{kind}", **place})
        vectors[f"L{n}"] = np.eye(5)[[kind, 2 + district]].sum(axis=0) + rng.normal(0, 0.02, 5)
    listings = Listings.open(version_of(tmp_path, vectors, catalogue).folder)

    cosines = cosines_by_attribute(listings)
    expected = np.array([[2 / 3, 1 / 6], [1 / 6, 2 / 3]])
    assert cosines["Type"].means == pytest.approx(expected, abs=0.02)
    assert cosines["Price"].within == pytest.approx(cosines["Price"].across, abs=0.02)
    [clusters] = clusters_on_the_map(listings)
    assert len(set(zip(clusters.codes, clusters.places[:, 1], strict=True))) == 6


def test_the_map_samples_and_places_the_rest_in_their_own_market(tmp_path):
    listings = Listings.open(version_of(tmp_path, **marketplace(listings=1500, dim=48)).folder)
    projection = Projection.fit(listings)
    assert len(projection.rows) == 1000

    points = projection.place(np.arange(1500), listings.vectors)
    assert points[projection.rows] == pytest.approx(projection.points, abs=1e-3)
    centres = np.array([points[listings.markets == market].mean(axis=0) for market in range(3)])
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    assert (nearest == listings.markets).mean() > 0.98


def test_the_command_names_the_report_or_copies_it(shop_store, shop_model, tmp_path):
    page = shop_model.folder / "report.html"
    assert cli("report", "--store", shop_store).out == f"{page}\n"
    assert cli("report", "--store", shop_store, "--out", tmp_path / "copy.html").status == 0
    assert (tmp_path / "copy.html").read_bytes() == page.read_bytes()
    missing = cli("report", "--store", shop_store, "--version", "other")
    assert missing.status != 0
    assert "listing2vec versions" in missing.err
