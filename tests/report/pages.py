"""Reading a report's page, and figures to put in one."""

import re
from html.parser import HTMLParser

from listing2vec.core.quality import BookedRank, Estimate, Evaluation, Score


class Page(HTMLParser):
    """A report's words by section, in order, and the addresses that it refers to."""

    def __init__(self, page):
        super().__init__()
        self.sections, self.addresses, self._section = {}, [], None
        self.feed(page if isinstance(page, str) else page.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "section":
            self._section = attributes["id"]

    def handle_endtag(self, tag):
        if tag in ("td", "th", "dt", "dd"):
            self.handle_data(" ")
        if tag == "section":
            self._section = None

    def handle_data(self, data):
        if self._section:
            text = self.sections.get(self._section, "")
            self.sections[self._section] = re.sub(r"\s+", " ", f"{text}{data}")


def metrics(**hit_rates):
    def score(ranker, hr):
        rate = Estimate(value=hr, low=hr - 0.01, high=hr + 0.01)
        keys = {"task": "similar", "scope": "same_market", "ranker": ranker, "group": "all"}
        rates = {"hr": rate, "mrr": rate, "ndcg": rate}
        return Score(**keys, **rates, cases=900, chance_hr=0.08, coverage=0.5, popularity_bias=0.5)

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
