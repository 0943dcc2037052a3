"""Each listing's neighbours, computed ahead by the path that answers live queries."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from listing2vec.core.arrays import Ints
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.progress import progress
from listing2vec.retrieval.exact import Found
from listing2vec.retrieval.retriever import TABLE_NAMES, Retriever


def write_table(folder: Path, retriever: Retriever, depth: int, same_market: bool) -> None:
    size = len(retriever.listings)
    name = TABLE_NAMES[same_market]
    table = Found.nothing(size, depth)

    def fill(rows: Ints) -> int:
        table.put(rows, retriever.for_rows(rows, depth, same_market))
        return len(rows)

    batches = (rows for _, rows in retriever.batches(np.arange(size), same_market))
    pool = ThreadPoolExecutor(usable_cpus() if retriever.device == "cpu" else 1)
    try:
        with progress("Neighbour table", size) as step, threadpool_limits(1, "blas"):
            for done in pool.map(fill, batches):
                step.advance(done)
    finally:
        pool.shutdown(cancel_futures=True)
    np.save(folder / f"{name}.npy", table.rows)
    np.save(folder / f"{name}_scores.npy", table.scores)
