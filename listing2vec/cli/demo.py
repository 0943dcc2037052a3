"""`listing2vec demo`."""

import logging
import shlex
import shutil
import sys
from pathlib import Path

from listing2vec.cli.query import print_neighbours
from listing2vec.cli.run import Direct, run_jobs
from listing2vec.core import columns as c

logger = logging.getLogger(__name__)

_FOLDER = Path("demo")
_ATTRIBUTES = {
    "bedrooms": "number",
    "reviews": "number",
    "five_star_share": "number",
    "country": "label",
}
"""Columns of the simulated catalogue that are not built in."""


def demo(direct: Direct = False) -> None:
    """Simulate a marketplace in demo/, run on it, and show a listing beside its neighbours."""
    from listing2vec.model import load
    from listing2vec.simulator import simulate
    from listing2vec.workflow.job import Job

    logger.info("Simulating a marketplace in %s/", _FOLDER)
    files = simulate(_FOLDER)
    job = Job(
        events=[str(files.events)],
        listings=str(files.listings),
        users=str(files.users),
        store=str(_FOLDER / "store"),
        overrides=[f"listings.attributes.{name}={kind}" for name, kind in _ATTRIBUTES.items()],
    )
    run_jobs([job], direct=direct)

    model = load(job.store)
    most_clicked = model.listing_ids[model.listings.table[c.CLICKS].to_numpy().argmax()]
    print("\nThe most clicked listing of this simulated marketplace, and its neighbours:\n")
    print_neighbours(model, model.similar(most_clicked, k=8), most_clicked)
    print("\nTry next:")
    store = f"--store {job.store}"
    for command in (
        f"similar {most_clicked} --any-market --max-per market=3 --where bedrooms=1 {store}",
        f"report {store}",
        f"serve {store}",
        "init YOUR_EVENTS --listings YOUR_CATALOGUE",
    ):
        print(f"  {_program()} {command}")


def _program() -> str:
    """The command as the user can type it: `make demo` leaves its environment off the PATH."""
    return (
        "listing2vec"
        if shutil.which("listing2vec")
        else f"{shlex.quote(sys.executable)} -m listing2vec"
    )
