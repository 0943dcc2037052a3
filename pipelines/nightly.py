"""The flow that retrains and then exports features."""

from listing2vec_pipelines.features import export_features
from listing2vec_pipelines.retrain import retrain
from prefect import flow

from listing2vec.workflow.job import Job


@flow(name="listing2vec-nightly", persist_result=False)
def retrain_and_export(job: Job, features_out: str) -> None:
    """Fails if either does. Past days' features need only past versions, so both always run."""
    retrained = retrain(job, return_state=True)
    export_features(
        job.events,
        features_out,
        job.store,
        users=job.users,
        config=job.config,
        overrides=job.overrides,
        bookings=job.bookings,
    )
    retrained.result()
