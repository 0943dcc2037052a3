"""Writing a version's vectors and neighbours as files for other systems."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.errors import InputError
from listing2vec.core.files import written_atomically
from listing2vec.core.progress import progress
from listing2vec.logs.texts import escape_formulas
from listing2vec.model import Model

_BATCH = 16_384
_WORD2VEC_ENDINGS = (".txt", ".vec", ".w2v")


def export_vectors(model: Model, out: str) -> int:
    """Write Parquet or word2vec text, by the ending of `out`, and return the number of rows."""
    ending = _ending(out, (".parquet", *_WORD2VEC_ENDINGS))
    with written_atomically(out) as draft:
        if ending == ".parquet":
            return _write_parquet(_vector_batches(model), draft, model.version)
        return _write_word2vec(model, draft)


def export_neighbours(model: Model, out: str, k: int, *, same_market: bool) -> int:
    """Write Parquet or CSV, by the ending of `out`, and return the number of rows."""
    ending = _ending(out, (".parquet", ".csv"))
    batches = model.neighbour_batches(k, same_market)
    with written_atomically(out) as draft:
        if ending == ".parquet":
            return _write_parquet(batches, draft, model.version)
        return _write_csv(batches, draft)


def _ending(out: str, known: tuple[str, ...]) -> str:
    ending = PurePath(out).suffix.lower()
    if ending not in known:
        raise InputError(f"Cannot tell the format of {out}. End its name in {', '.join(known)}.")
    return ending


def _vector_batches(model: Model) -> Iterator[pa.RecordBatch]:
    table, vectors = model.listings.table, model.vectors
    with progress("Writing vectors", len(vectors)) as step:
        for start in range(0, len(vectors), _BATCH):
            block = vectors[start : start + _BATCH]
            rows = table.slice(start, _BATCH)
            yield pa.record_batch(
                {
                    c.LISTING_ID: rows[c.LISTING_ID].combine_chunks(),
                    "vector": pa.FixedSizeListArray.from_arrays(block.ravel(), block.shape[1]),
                    c.SOURCE: rows[c.SOURCE].combine_chunks().cast(pa.string()),
                }
            )
            step.advance(len(block))


def _write_parquet(batches: Iterator[pa.RecordBatch], path: Path, version: str) -> int:
    first = next(batches)
    schema = first.schema.with_metadata({"listing2vec.version": version})
    with pq.ParquetWriter(path, schema) as writer:
        return _write_all(chain([first], batches), writer)


def _write_csv(batches: Iterator[pa.RecordBatch], path: Path) -> int:
    first = _inert(next(batches))
    with pyarrow.csv.CSVWriter(path, first.schema) as writer:
        return _write_all(chain([first], map(_inert, batches)), writer)


def _write_all(
    batches: Iterable[pa.RecordBatch], writer: pq.ParquetWriter | pyarrow.csv.CSVWriter
) -> int:
    rows = 0
    for batch in batches:
        writer.write_batch(batch)
        rows += len(batch)
    return rows


def _inert(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        escape_formulas(one) if pa.types.is_string(one.type) else one for one in batch.columns
    ]
    return pa.record_batch(columns, names=batch.schema.names)


def _write_word2vec(model: Model, path: Path) -> int:
    ids = model.listings.table[c.LISTING_ID]
    if spaced := ids.filter(pc.match_substring_regex(ids, r"\s"))[:1].to_pylist():
        raise InputError(
            f"word2vec text cannot hold an id with white space, such as {spaced[0]!r}. "
            "Export to a .parquet file instead."
        )
    rows, dim = model.vectors.shape
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f"{rows} {dim}\n")
        for batch in _vector_batches(model):
            numbers = pc.binary_join(batch["vector"].cast(pa.list_(pa.string())), " ")
            lines = pc.binary_join_element_wise(batch[c.LISTING_ID], numbers, " ")
            file.writelines(f"{line}\n" for line in lines.to_pylist())
    return int(rows)
