"""The checks that a version must pass to be served."""

from listing2vec.evaluation.gate.catalogue import judge_catalogue
from listing2vec.evaluation.gate.quality import judge

__all__ = ["judge", "judge_catalogue"]
