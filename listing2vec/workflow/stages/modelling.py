"""The stages that train, evaluate and index the model."""

import logging
from dataclasses import replace

import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import aligned, codes
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.groups import Groups
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.evaluate import evaluate as assess
from listing2vec.evaluation.holdout import training_part
from listing2vec.features.types import train_types
from listing2vec.indexing.assembly import BuildChoices
from listing2vec.indexing.build import build
from listing2vec.training.loop import train as train_vectors
from listing2vec.workflow.stages.catalogue import catalogue_for, with_first_clicks
from listing2vec.workflow.stages.counts import FINAL_SIGNALS, TRIAL_SIGNALS
from listing2vec.workflow.stages.excerpts import events_for
from listing2vec.workflow.stages.state import Run
from listing2vec.workflow.starts import FINAL_VECTORS, TRIAL_VECTORS, final_start, trial_start

logger = logging.getLogger(__name__)


def trial(run: Run) -> None:
    """Train without the held-out sessions."""
    sessions = run.sessions()
    if part := _training_part(run, sessions):
        start = trial_start(run.predecessor, sessions, part, run.settings.train)
        _train(run, part, "trial", start and start.vectors)
    else:
        logger.warning(
            "No sessions are held out, so this version is not evaluated, and the gate skips its "
            "checks of quality. %s",
            "It keeps the served version's ranker."
            if _inherited_choices(run).ranker
            else "No ranker is fitted either, so its lists may be less accurate.",
        )


def evaluate(run: Run) -> None:
    """Fit the ranker and measure the trial on the held-out sessions."""
    sessions = run.sessions()
    if part := _training_part(run, sessions):
        start = trial_start(run.predecessor, sessions, part, run.settings.train)
        seen_until = start and start.seen_until
        del start
        # The vectors and the catalogue are given no names here, so that `assess` can free them.
        run.journal.assessment = assess(
            sessions,
            Embeddings.open(run.path("trial")),
            catalogue_for(run, Embeddings.open(run.path("trial")).listing_ids),
            run.settings,
            served=run.predecessor,
            seen_until=seen_until,
            as_of=run.cutoff,
            work=run.workspace.emptied("evaluation"),
            saved_signals=run.path(TRIAL_SIGNALS),
        )


def train(run: Run) -> None:
    """Train on all sessions, continuing from the served vectors where they fit."""
    sessions = run.sessions()
    start, reason = final_start(run.predecessor, sessions, run.settings.train)
    if reason and run.served:
        logger.info("Training from scratch: %s.", "this is a backfill" if run.backfill else reason)
    _train(run, sessions, "trained", start)


def index(run: Run) -> None:
    """Write the version's files, including the vectors that the next night continues from."""
    assessment, draft = run.journal.assessment, run.workspace.emptied(run.draft.name)
    if assessment and assessment.metrics.trained_until:
        Embeddings.open(run.path("trial")).save(draft, TRIAL_VECTORS)
    trained = Embeddings.open(run.path("trained"))
    trained.save(draft, FINAL_VECTORS)
    ids = pa.array(trained.listing_ids, pa.string())
    del trained  # `build` opens its own, which it frees as soon as it can.
    run.journal.retrieval = build(
        draft,
        Embeddings.open(run.path("trained")),
        run.sessions(),
        with_first_clicks(catalogue_for(run, ids), run),
        run.settings,
        choices=assessment.choices if assessment else _inherited_choices(run),
        as_of=run.cutoff,
        saved_signals=run.path(FINAL_SIGNALS),
    )


def types(run: Run) -> None:
    """Train the embeddings of visitor types and listing types."""
    work, previous = (
        run.workspace.emptied("types"),
        run.predecessor.folder if run.predecessor else None,
    )
    events, users = events_for(run, "types"), run.job.users
    train_types(
        run.draft,
        events,
        run.catalogue(),
        users,
        run.settings,
        work,
        previous,
        catalogue_is_later=run.journal.catalogue_is_later,
    )


def _inherited_choices(run: Run) -> BuildChoices:
    return BuildChoices.inherited(
        run.predecessor.components if run.predecessor else None, run.settings
    )


def _training_part(run: Run, sessions: Sessions) -> Sessions | None:
    served_until = run.predecessor.manifest.cutoff if run.predecessor else None
    return training_part(sessions, run.settings.evaluation, served_until)


def _train(run: Run, sessions: Sessions, name: str, start: Embeddings | None) -> None:
    listed = run.catalogue().select([c.LISTING_ID, c.MARKET])
    markets = codes(aligned(listed, sessions.listing_ids)[c.MARKET])
    if start and (groups := Groups(run.catalogue())):
        # Another variant stands for a group once the earlier one is sold out.
        start = replace(start, listing_ids=groups.representatives(start.listing_ids).to_pylist())
    checkpoint = run.path(f"{name}-checkpoint.npz")
    trained = train_vectors(
        sessions, markets, run.settings.train, checkpoint=checkpoint, start=start
    )
    trained.save(run.workspace.emptied(name))
