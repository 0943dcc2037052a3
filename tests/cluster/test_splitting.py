"""The pieces of a source have the rows of the whole, under the same line numbers."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import deltalake
import pyarrow as pa
import pytest

from listing2vec.core.errors import InputError
from listing2vec.logs.batches import Wanted
from listing2vec.logs.sources import find_sources
from listing2vec.logs.sources.formats import read_chunks
from listing2vec.logs.sources.splitting import count_lines, needs_counting, numbered, size_of, split
from tests.logs.files import settings_of

WANTED = Wanted(frozenset(["user_id", "listing_id", "timestamp"]))
HEADER = "user_id,listing_id\n"
ROWS = [f"é{n},L{n}\n" for n in range(900)]
OBJECTS = [json.dumps({"user_id": f"u{n}", "listing_id": n}) + "\n" for n in range(900)]


def rows_of(sources, settings):
    rows = []
    for chunk in (chunk for one in sources for chunk in read_chunks(one, settings, WANTED)):
        batch = chunk.parser([chunk.content], chunk.lines)
        rows += zip(batch.arrivals.tolist(), batch.cells.to_pylist(), strict=True)
        rows += batch.malformed.items()
    return sorted(rows, key=lambda row: row[0])


def pieces_of(source, settings, count=5):
    pieces = split(source, settings, -(-size_of(source) // count))
    if needs_counting(pieces):
        return numbered(pieces, [count_lines(piece, settings, WANTED) for piece in pieces])
    return pieces


def text(*parts):
    return "".join(line for part in parts for line in part)


TEXTS = {
    "plain.csv": (text(HEADER, ROWS), 5),
    "windows.csv": (text("\ufeffReport\n\n", HEADER, ROWS).replace("\n", "\r\n").strip(), 5),
    "messy.csv": (text(HEADER, (f'{row}\nfew\n\ufeffu,"L,""1"""\r' for row in ROWS)), 5),
    "one-broken-cell.csv": (text(HEADER, ROWS[:90], 'u,"a\nb"\n', ROWS[90:]), 5),
    "cut-in-a-cell.csv": (text(HEADER, ROWS, 'u,"', ROWS, '"\n', ROWS), 2),
    "long-line.csv": (text(HEADER, ROWS, "u," + "L" * 20_000 + "\n", ROWS), 5),
    "few-lines.csv": (text(HEADER, ROWS[:200]), 1),
    "old-mac.csv": (text(HEADER, ROWS).replace("\n", "\r"), 1),
    "packed.csv.gz": (text(HEADER, ROWS), 1),
    "plain.jsonl": (text(OBJECTS).strip(), 5),
    "messy.jsonl": (text(OBJECTS[:450], "\n" * 20_000, "{broken\r\n", OBJECTS[450:]), 5),
    "joined.jsonl": (text(one.strip() if n % 2 == 0 else one for n, one in enumerate(OBJECTS)), 1),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_file_is_split_as_far_as_is_safe(tmp_path, name):
    (content, expected), settings = TEXTS[name], settings_of().events
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(content.encode()))
    [file] = find_sources([str(tmp_path / name)])
    pieces, whole = pieces_of(file, settings), rows_of([file], settings)
    assert len(pieces) == expected
    assert len(whole) >= 200
    assert rows_of(pieces, settings) == whole


@pytest.mark.parametrize("given", [{"encoding": "utf-16"}, {"escape": "\\"}])
def test_a_file_whose_line_ends_are_in_doubt_is_not_split(tmp_path, given):
    (tmp_path / "a.csv").write_text(text(HEADER, ROWS), given.get("encoding", "utf-8"))
    [file] = find_sources([str(tmp_path / "a.csv")])
    assert pieces_of(file, settings_of(**given).events) == [file]


def test_an_unclosed_quote_in_a_later_piece_is_named_by_its_line_in_the_file(tmp_path):
    (tmp_path / "a.csv").write_text(text(HEADER, ROWS[:600], 'u,"L\n', ROWS[600:]), "utf-8")
    [file], settings = find_sources([str(tmp_path / "a.csv")]), settings_of().events
    pieces = pieces_of(file, settings)
    assert len(pieces) == 4
    with pytest.raises(InputError, match="Line 602 has an unclosed quote"):
        rows_of(pieces, settings)


def write_days(path, kind, **options):
    for day in range(1, 13):
        times = [datetime(2024, 3, day, tzinfo=UTC) + timedelta(hours=12 * n) for n in range(6)]
        times = pa.array(times).cast(pa.timestamp("s", "UTC")).cast(kind)
        rows = {"timestamp": times, "listing_id": [f"{day}-{n}" for n in range(6)]}
        rows |= {"user_id": ["a b", None] * 3} | ({"added": range(6)} if day > 6 else {})
        deltalake.write_deltalake(path, pa.table(rows), mode="append", **options)
        if day == 5:
            deltalake.DeltaTable(path).create_checkpoint()


@pytest.mark.parametrize("kind", [pa.timestamp("us", "UTC"), pa.int64()], ids=str)
def test_a_delta_table_is_split_by_its_data_files(tmp_path, kind):
    write_days(tmp_path, kind, partition_by=["user_id"], schema_mode="merge")
    deltalake.DeltaTable(tmp_path).delete("listing_id = '6-2'")
    [table], settings = find_sources([str(tmp_path)]), settings_of().events
    day = datetime(2024, 3, 6, tzinfo=UTC)
    window = table.between(table.schema().field("timestamp"), day, day)
    for source, rows in [(table, 71), (window, 17)]:
        pieces, whole = pieces_of(source, settings, 4), rows_of([source], settings)
        assert (len(pieces) > 2, len(whole)) == (True, rows)
        assert rows_of(pieces, settings) == whole


def test_a_delta_table_that_may_have_deletion_vectors_is_not_split(tmp_path):
    rows, features = pa.table({"listing_id": ["A"]}), {"delta.enableDeletionVectors": "true"}
    for _ in range(2):
        deltalake.write_deltalake(tmp_path, rows, mode="append", configuration=features)
    [table] = find_sources([str(tmp_path)])
    assert split(table, settings_of().events, 1) == [table]
