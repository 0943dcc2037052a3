"""JSON Lines. Values are read as text, so that a key may be a number on one line only."""

import json
from collections.abc import Iterator
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import batches
from listing2vec.logs.batches import Batch, PendingBatch, Wanted
from listing2vec.logs.sources import Source, open_text


def read_jsonlines(
    source: Source, settings: EventSettings, wanted: Wanted
) -> Iterator[PendingBatch]:
    with open_text(source, settings.encoding) as stream:
        line = 1
        while text := stream.read(batches.BATCH_CHARACTERS) + stream.readline():
            if line == 1 and text.lstrip().startswith(("[", "{\n")):
                raise InputError(
                    f"{source.url} is not JSON Lines. Write one object a line, as `jq -c` does."
                )
            if not text.isspace():
                yield partial(_parse, text, wanted, line)
            line += text.count("\n")


def _parse(text: str, wanted: Wanted, first_line: int) -> Batch:
    texts = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        database.register("lines", pa.table({"text": texts}))
        keys = database.sql(
            "SELECT CASE WHEN text ^@ '{' AND json_valid(text) THEN json_keys(text) END FROM lines"
        ).to_arrow_table()[0]
        valid = keys.is_valid().to_numpy()
        header = pc.unique(pc.list_flatten(keys)).to_pylist()
        nested = [n for n in sorted(wanted.names) if n not in header and n.split(".")[0] in header]
        paths = {key: [key] for key in (header if wanted.others else wanted.among(header))}
        paths |= {name: name.split(".") for name in nested}
        database.register("lines", pa.table({"text": texts.filter(valid)}))
        pointers = ["$" + "".join(f".{_quoted(key)}" for key in path) for path in paths.values()]
        values = database.sql(
            "SELECT json_extract_string(text, ?::VARCHAR[]) FROM lines", params=[pointers]
        ).to_arrow_table()[0]
    cells = pa.table({name: pc.list_element(values, at) for at, name in enumerate(paths)})
    if not paths:
        cells = pa.table({"": texts.filter(valid)})
    lines = first_line + np.arange(len(texts))
    broken = ~valid & (pc.binary_length(texts).to_numpy() > 0)
    malformed = dict(zip(lines[broken].tolist(), texts.filter(broken).to_pylist(), strict=True))
    return Batch([*header, *nested], cells, lines[valid], malformed)


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)
