"""Reading JSON Lines. Values are read as text, so that a key's type may vary between lines."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.arrays import Ints
from listing2vec.core.errors import InputError
from listing2vec.logs import batches
from listing2vec.logs.batches import Chunk, RowBatch, Wanted
from listing2vec.logs.database import hide_progress_bar
from listing2vec.logs.sources.files import LONGEST_LINE, LaterLines, whole_lines

JSON_LINE = "json line"
"""The name of a batch's only column when a `select` will run. It holds each valid line, unparsed.
"""
JOINT = re.compile(r'\}[ \t]*(?=\{"[^\s,:\]}])')
"""Matches where one object follows another without a line break, as stream archivers write them."""
_FIRST_CHARACTERS = 1 << 16
_KEY = re.compile(r'"([^"]*)"\s*:')


def json_chunks(
    stream: IO[str], url: str, wanted: Wanted, later: LaterLines | None = None
) -> Iterator[Chunk]:
    start = stream.readline(_FIRST_CHARACTERS)
    while start.isspace() and (more := stream.readline(_FIRST_CHARACTERS)):
        start += more
    if start.lstrip().startswith(("[", "{\n")):
        command = "jq -c '.[]'" if start.lstrip().startswith("[") else "jq -c ."
        raise InputError(f"{url} is not JSON Lines. Write one object a line, as `{command}` does.")
    blocks: Iterator[str]
    if later:
        blocks = iter(partial(whole_lines, later.stream, batches.BATCH_CHARACTERS), "")
    elif JOINT.search(start):
        blocks = _parted(start, stream, url)
    else:
        rest = "" if start.endswith("\n") else whole_lines(stream, 1) or "\n"
        others = iter(partial(whole_lines, stream, batches.BATCH_CHARACTERS), "")
        blocks = chain([start + rest + next(others, "")], others)
    # Small files share a batch only if they start with the same wanted keys.
    parser = _Parser(wanted, frozenset(wanted.among(_KEY.findall(start))))
    line = later.first_line if later else 1
    for text in blocks:
        count = text.count("\n")
        if not text.isspace():
            yield Chunk(parser, text, np.arange(line, line + count))
        line += count


def _parted(text: str, stream: IO[str], url: str) -> Iterator[str]:
    """Yield blocks of whole lines, inserting a line break between objects that have none."""
    while more := stream.read(batches.BATCH_CHARACTERS):
        lines, end, text = JOINT.sub("}\n", text + more).rpartition("\n")
        if len(text) > LONGEST_LINE:
            raise InputError(f"{url} has an object of over {LONGEST_LINE:,} characters. Remove it.")
        yield lines + end
    yield JOINT.sub("}\n", text) + "\n"


@dataclass(frozen=True)
class _Parser:
    wanted: Wanted
    first_keys: frozenset[str]

    def __call__(self, contents: Sequence[str], arrivals: Ints) -> RowBatch:
        split = pc.split_pattern(pa.array(["".join(contents)]), "\n").flatten()
        texts = pc.utf8_trim_whitespace(split[:-1])
        with duckdb.connect(config={"threads": 1}) as database:
            hide_progress_bar(database)
            database.register("lines", pa.table({"text": texts}))
            keys = database.sql(
                "SELECT CASE WHEN text ^@ '{' AND json_valid(text) THEN json_keys(text) END "
                "FROM lines"
            ).to_arrow_table()[0]
            valid = keys.is_valid().to_numpy()
            header = pc.unique(pc.list_flatten(keys)).to_pylist()
            cells = pa.table({JSON_LINE: texts.filter(valid)})
            if paths := {} if self.wanted.for_select else self._paths(header):
                database.register("lines", cells.rename_columns(["text"]))
                values = database.sql(
                    "SELECT json_extract_string(text, ?::VARCHAR[]) FROM lines",
                    params=[list(paths.values())],
                ).to_arrow_table()[0]
                cells = pa.table({name: pc.list_element(values, n) for n, name in enumerate(paths)})
        broken = ~valid & (pc.binary_length(texts).to_numpy() > 0)
        malformed = dict(
            zip(arrivals[broken].tolist(), texts.filter(broken).to_pylist(), strict=True)
        )
        return RowBatch(
            list(dict.fromkeys([*header, *paths])), cells, arrivals[valid], malformed, keyed=True
        )

    def _paths(self, header: list[str]) -> dict[str, str]:
        """Return a JSON path for each wanted key, and for each dotted name such as `item.id`."""
        wanted = self.wanted
        paths = {key: [key] for key in (header if wanted.others else wanted.among(header))}
        for name in sorted(wanted.names):
            if name not in header and name.split(".")[0] in header:
                paths[name] = name.split(".")
        return {
            name: "$" + "".join(f".{json.dumps(key, ensure_ascii=False)}" for key in path)
            for name, path in paths.items()
        }
