"""The stages that train, evaluate and index the model."""

import logging

from listing2vec.core import columns as c
from listing2vec.core.catalogue import aligned, codes
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.evaluate import evaluate as assess
from listing2vec.evaluation.holdout import training_part
from listing2vec.features.types import train_types
from listing2vec.retrieval.build import build
from listing2vec.training.loop import train as train_vectors
from listing2vec.workflow.stages.state import Run

logger = logging.getLogger(__name__)


def trial(run: Run) -> None:
    """Train without the held-out sessions."""
    if part := training_part(run.sessions(), run.settings.evaluation):
        _train(run, part, "trial")
    else:
        logger.warning("No sessions can be held out, so this version is not evaluated.")


def evaluate(run: Run) -> None:
    if run.path("trial").exists():
        trained = Embeddings.open(run.path("trial"))
        work = run.workspace.emptied("evaluation")
        run.journal.assessment = assess(
            run.sessions(), trained, run.catalogue(), run.settings, served=run.rival, work=work
        )


def train(run: Run) -> None:
    _train(run, run.sessions(), "trained")


def index(run: Run) -> None:
    trained, assessment = Embeddings.open(run.path("trained")), run.journal.assessment
    run.journal.retrieval = build(
        run.workspace.emptied(run.draft.name),
        trained,
        run.sessions(),
        run.catalogue(),
        run.settings,
        blend=assessment.blend if assessment else None,
        device=trained.summary.device,
    )


def types(run: Run) -> None:
    work = run.workspace.emptied("types")
    train_types(run.draft, run.journal.events, run.catalogue(), run.job.users, run.settings, work)


def _train(run: Run, sessions: Sessions, name: str) -> None:
    markets = codes(aligned(run.catalogue(), sessions.listing_ids)[c.MARKET])
    checkpoint = run.path(f"{name}-checkpoint.npz")
    trained = train_vectors(sessions, markets, run.settings.train, checkpoint=checkpoint)
    trained.save(run.workspace.emptied(name))
