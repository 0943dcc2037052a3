"""What each idea adds, on the held-out sessions of any log.

    python -m benchmarks.ablation EVENTS [--listings FILE] [--config FILE] [--set KEY=VALUE]

Figures are for similar listings. Each change from the first row has its paired 95% interval.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from listing2vec.evaluation.blending import choose_blend
from listing2vec.evaluation.candidate import BASELINES, Candidate

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats
from listing2vec.core.catalogue import aligned, codes
from listing2vec.core.settings import checked, load_settings
from listing2vec.core.settings.presets import PRESETS
from listing2vec.core.settings.train import TrainSettings
from listing2vec.evaluation.booked_rank import booked_ranks
from listing2vec.evaluation.holdout import Cases, HeldOut, training_part
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.retrieval.blend import PLAIN_COSINE, Blend
from listing2vec.training.loop import train
from listing2vec.workflow.prepared import prepared

K = 20
CASES = 10_000
TRAINING: dict[str, dict[str, Any]] = {
    "Tuned preset, cosine alone": {},
    "No market negatives": {"market_negatives": 0},
    "Market negatives, not corrected": {"market_correction": False},
    "No booked context": {"booked_context": False},
    "No oversampling of bookings": {"booked_oversample": 1},
    "Two tables": {"shared_table": False},
    "No weight decay": {"weight_decay": 0},
    "No logit offset": {"logit_offset": 0},
    "Paper preset": PRESETS["paper"],
}


class Table:
    """Prints rows of HR across and within markets, each against the first row."""

    def __init__(self, cases: Cases, held: HeldOut) -> None:
        self.cases, self.held = cases, held
        self.first: dict[bool, Floats] = {}
        print(
            "| Variant | HR@20, any market | HR@20, same market | Booked rank |\n|---|---|---|---|"
        )

    def row(self, name: str, candidate: Candidate, blend: Blend) -> None:
        retriever, cases, cells = candidate.retriever(blend), self.cases.in_rows(candidate.rows), []
        for same_market in (False, True):
            hits = Answers.to(cases, retriever, K, same_market, baseline=not blend.cosine).hr
            change = estimate(hits - self.first.setdefault(same_market, hits), cases.visitors)
            margin = f" ({100 * change.value:+.1f} ± {100 * (change.high - change.value):.1f})"
            cells.append(f"{100 * hits.mean():.1f}{margin * (hits is not self.first[same_market])}")
        ranker = {"model" if blend.cosine else "covisits": retriever}
        curves = booked_ranks(candidate, self.held, ranker, 2000)
        rank = "".join(f"{np.average(one.mean_rank, weights=one.cases):.2f}" for one in curves)
        print(f"| {name} | {' | '.join(cells)} | {rank} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="+")
    parser.add_argument("--listings")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    settings = load_settings(arguments.config, arguments.set)

    with prepared(arguments.events, arguments.listings, settings) as data:
        training = training_part(data.sessions, settings.evaluation)
        held = HeldOut.after(training, data.sessions)
        markets = codes(aligned(data.catalogue, training.listing_ids)[c.MARKET])
        reporting = held.half("reporting")
        table = Table(reporting.cases("similar", CASES), reporting)
        candidates = {}
        for name, changes in TRAINING.items():
            if data.funnel.sessions.bookings or "book" not in name:
                variant = checked(TrainSettings, settings.train.model_dump() | changes)
                trained = train(training, markets, variant)
                candidates[name] = Candidate.of(trained, training, data.catalogue)
                table.row(name, candidates[name], PLAIN_COSINE)

        tuned = next(iter(candidates.values()))
        blend = choose_blend(tuned, held.half("choosing"), K, CASES)
        table.row(f"With smoothing ({blend.smoothing:g})", tuned, Blend(smoothing=blend.smoothing))
        table.row("With popularity and trend too", tuned, blend.model_copy(update={"link": {}}))
        table.row("With co-visits too: as served", tuned, blend)
        table.row("Co-visit counts alone", tuned, BASELINES["covisits"])


if __name__ == "__main__":
    main()
