"""Score the model and its baselines on the next click."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.stats import rankdata

from listing2vec.core.arrays import Bools, Floats
from listing2vec.core.quality import Gain, Group, Ranker, Scope, Score, Task
from listing2vec.evaluation.candidate import BASELINES, Candidate
from listing2vec.evaluation.holdout import Cases
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.retrieval.retriever import Retriever

_POPULAR_PERCENTILE = 0.8


@dataclass(frozen=True)
class Trial:
    """Every ranker's answers to one task in one scope."""

    task: Task
    scope: Scope
    candidate: Candidate
    cases: Cases
    answers: Mapping[Ranker, Answers]

    @classmethod
    def run(
        cls,
        task: Task,
        scope: Scope,
        candidate: Candidate,
        cases: Cases,
        rankers: Mapping[Ranker, Retriever],
        k: int,
    ) -> Self:
        answers = {
            name: Answers.to(cases, ranker, k, scope == "same_market", baseline=name in BASELINES)
            for name, ranker in rankers.items()
        }
        return cls(task, scope, candidate, cases, answers)

    def scores(self) -> Iterator[Score]:
        for group, chosen in self._groups():
            visitors = self.cases.visitors[chosen]
            for ranker, all_answers in self.answers.items():
                answers = all_answers.where(chosen)
                shown = answers.rows[answers.rows >= 0]
                yield Score(
                    task=self.task,
                    scope=self.scope,
                    ranker=ranker,
                    group=group,
                    cases=len(visitors),
                    hr=estimate(answers.hr, visitors),
                    mrr=estimate(answers.mrr, visitors),
                    ndcg=estimate(answers.ndcg, visitors),
                    coverage=len(np.unique(shown)) / len(self._percentiles),
                    popularity_bias=self._percentiles[shown].mean() if len(shown) else 0.5,
                )

    def gains(self) -> Iterator[Gain]:
        for group, chosen in self._groups():
            visitors = self.cases.visitors[chosen]
            model, counts = (self.answers[name].where(chosen) for name in ("model", "covisits"))
            yield Gain(
                task=self.task,
                scope=self.scope,
                group=group,
                cases=len(visitors),
                hr=estimate(model.hr - counts.hr, visitors),
                mrr=estimate(model.mrr - counts.mrr, visitors),
            )

    @cached_property
    def _percentiles(self) -> Floats:
        """By clicks, among the trained listings. A cold-start listing is at 0."""
        clicks, trained = self.candidate.signals.clicks, self.candidate.trained_rows
        percentiles = np.zeros(len(clicks))
        percentiles[trained] = (rankdata(clicks[trained]) - 0.5) / len(trained)
        return percentiles

    def _groups(self) -> Iterator[tuple[Group, Bools]]:
        """A case is popular when its last known click is on the most clicked fifth of listings."""
        known = np.flatnonzero(self.cases.histories.lengths)
        popular = np.zeros(len(self.cases), bool)
        last = self.cases.histories.take(known).last
        popular[known] = self._percentiles[last] > _POPULAR_PERCENTILE
        groups: dict[Group, Bools] = {"all": popular | True, "popular": popular, "rare": ~popular}
        return ((group, chosen) for group, chosen in groups.items() if chosen.any())
