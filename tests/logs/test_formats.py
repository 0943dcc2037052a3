"""Files as people save them give the same events as a clean one, or a message with the cause."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from listing2vec.core.errors import InputError
from listing2vec.core.events import EVENT_SCHEMA
from listing2vec.logs.sources import find_sources
from tests.logs.files import HEADER, START, Folder, at

COLUMNS = ["user_id", "timestamp", "event", "listing_id", "dwell_seconds", "market"]
ROWS = [
    ["u1", "2024-03-01T10:00:00Z", "click", "007", "45.5", "NA"],
    ["u1", "2024-03-01T10:00:10Z", "book", "東京-1", "", "Paris, France"],
    ["u2", "2024-03-01T10:00:20Z", "click", "7", "1200", "Zürich"],
]
EXPECTED = [
    ("u1", at(0), "click", "007", 45.5, "NA"),
    ("u1", at(10), "book", "東京-1", None, "Paris, France"),
    ("u2", at(20), "click", "7", 1200.0, "Zürich"),
]


def written(rows=(COLUMNS, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def seen(folder, **settings):
    return [tuple(row[name] for name in COLUMNS) for row in folder.rows(**settings)]


CLEAN = written()
JSONL = "".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) + "\n" for row in ROWS)
SAVED = {
    "clean.csv": CLEAN,
    "gzipped.CSV.gz": CLEAN,
    "tabs.tsv": written(delimiter="\t"),
    "tabs.csv": written(delimiter="\t"),
    "semicolons and decimal commas.csv": written(delimiter=";").replace("45.5", "45,5"),
    "separator line.csv": "sep=;\n" + written(delimiter=";"),
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": written(lineterminator="\r\n"),
    "cr.csv": written(lineterminator="\r"),
    "mixed line ends.csv": CLEAN.replace("\n", "\r\n", 2),
    "no last line end.csv": CLEAN.strip(),
    "all quoted.csv": written(quoting=csv.QUOTE_ALL),
    "padded.csv": written(delimiter="\t")
    .replace("\t", ", ")
    .replace("Paris, France", '"Paris, France"'),
    "header in words.csv": written([[f" {n.replace('_', ' ').title()} " for n in COLUMNS], *ROWS]),
    "title.csv": "Clicks, March 2024,,,,\nExported by: Ann\n\n" + CLEAN,
    "empty rows.csv": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "reordered.csv": written([row[::-1] for row in (COLUMNS, *ROWS)]),
    "separator after rows.csv": written([COLUMNS, *([*row, ""] for row in ROWS)]),
    "separator after header.csv": written([[*COLUMNS, ""], *ROWS]),
    "event case.csv": CLEAN.replace("click", "Click ").replace("book", "BOOK"),
    "separate accents.csv": CLEAN.replace("ü", "u\u0308"),
    "a [1] b=c/g[1]'s.csv": CLEAN,
    "lines.jsonl": JSONL,
    "untidy.jsonl.gz": "\ufeff" + JSONL.replace('"7"', "7").replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_gives_the_same_events(folder, name):
    folder.write(SAVED[name], name)
    assert seen(folder) == EXPECTED
    assert not folder.rejects_file.exists()


def test_typed_parquet_gives_the_same_events_in_the_agreed_schema(folder):
    table = pa.table(list(zip(*EXPECTED, strict=True)), COLUMNS)
    table = table.set_column(1, "timestamp", table[1].cast(pa.timestamp("ns", "Asia/Tokyo")))
    folder.write_table(table.set_column(2, "event", table[2].dictionary_encode()))
    assert seen(folder) == EXPECTED
    log = folder.read()
    schema = pq.read_table(log.folder).schema
    assert [schema.field(name).type for name in EVENT_SCHEMA.names] == EVENT_SCHEMA.types
    assert (set(log.columns), log.first, log.last) == (set(COLUMNS), at(0), at(20))


def test_files_may_differ_in_format_and_columns(folder):
    folder.write(["Product,user_id,timestamp", f"A,u,{START}"], "1.csv")
    folder.write_table(
        pa.table({"session_id": [5], "timestamp": [at(1)], "listing_id": [7]}), "2.parquet"
    )
    folder.write([f'{{"user_id": 1, "timestamp": {START}, "product": "C", "price": 9}}'], "3.jsonl")
    folder.write("", "4.csv")
    rows = folder.rows(columns={"listing_id": "product"})
    found = [(row["visitor"], row["listing_id"], row["price"]) for row in rows]
    assert found == [("u", "A", None), ("5", "7", None), ("1", "C", 9.0)]


def test_nested_fields_are_named_with_dots(folder):
    record = {"user_id": "u", "timestamp": START, "item": {"id": "A"}, "impressions": [1, 2]}
    folder.write([json.dumps(record)], "1.jsonl")
    folder.write_table(pa.Table.from_pylist([record | {"user_id": "v"}]), "2.parquet")
    rows = folder.rows(columns={"listing_id": "item.id"})
    assert [(row["listing_id"], row["impressions"]) for row in rows] == [("A", ["1", "2"])] * 2


def test_folder_names_supply_missing_columns_and_never_replace_one(folder):
    folder.write([HEADER, f"u,{START},A"], "user_id=zz/event=book/part.csv")
    assert [(row["user_id"], row["event"]) for row in folder.rows()] == [("u", "book")]


def test_markers_and_notes_in_a_folder_are_passed_over(folder, caplog):
    folder.write(CLEAN)
    for name in ("_SUCCESS", ".events.csv.crc", "_temporary/0.csv", "README.md"):
        folder.write("not events", name)
    assert seen(folder) == EXPECTED
    assert "README.md" in caplog.text


def test_linked_files_and_folders_are_followed(folder):
    target = folder.write(CLEAN, "../elsewhere/a.csv")
    (folder.logs / "b.csv").symlink_to(target)
    (folder.logs / "day").symlink_to(target.parent)
    assert [source.size for source in find_sources([str(folder.logs)])] == [len(CLEAN.encode())] * 2


def test_brackets_in_a_path_are_not_a_pattern_unless_nothing_has_that_name(folder):
    plain, bracketed = folder.write(CLEAN, "g1.csv"), folder.write(CLEAN, "g[1].csv")
    inner = folder.write(CLEAN, "[old] logs/a.csv")

    def found(*patterns):
        return [source.url for source in find_sources([f"{folder.logs}/{p}" for p in patterns])]

    assert found("g[1].csv") == [str(bracketed)]
    assert found("g[0-9].csv") == [str(plain)]
    assert found("[old] logs/*.csv", "[old] logs") == [str(inner)]


def test_quoted_line_breaks_survive_batch_boundaries(folder, tiny_batches):
    titles = [f'A "view",\n{n}\nrooms' for n in range(300)]
    rows = [["u", START + n, "A", title] for n, title in enumerate(titles)]
    folder.write(written([[*HEADER.split(","), "title"], *rows, ["u", "never", "A", ""]]))
    assert folder.column("title") == titles
    assert [row["line"] for row in folder.rejects()] == ["902"]


@given(
    st.lists(st.text('a", ;\t\n東', max_size=8), min_size=1, max_size=150), st.sampled_from(",;\t")
)
def test_any_text_that_a_csv_writer_quotes_is_read_back(tmp_path_factory, titles, separator):
    folder = Folder(tmp_path_factory.mktemp("log"))
    rows = [["u", START + n, f"<{title}>", "A"] for n, title in enumerate(titles)]
    header = ["user_id", "timestamp", "title", "listing_id"]
    folder.write(written([header, *rows], delimiter=separator))
    assert folder.column("title") == [row[2] for row in rows]


def test_a_quote_inside_a_cell_is_text(folder):
    folder.write([f"{HEADER},title", f'u,{START},A,5" nails', f"u,{START},B,x"])
    assert folder.column("title") == ['5" nails', "x"]


@pytest.mark.parametrize("later", ["", f'u,{START},C,"quoted"\n'])
@pytest.mark.parametrize("before", [1, 400])
def test_an_unclosed_quote_is_named(folder, tiny_batches, before, later):
    rows = [f"u,{START + n},A,x" for n in range(before)]
    folder.write(
        "\n".join([f"{HEADER},title", *rows, f'u,{START},B,"open', f"v,{START},A,x", later])
    )
    cause = rf"events.csv: Line {before + 2} has an unclosed quote.*events.quoted"
    with pytest.raises(InputError, match=cause):
        folder.read()
    assert folder.column("title", quoted=False)[before] == '"open'


@pytest.mark.parametrize("name", ["events.csv", "events.jsonl"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(folder, name, encoding):
    text = CLEAN if name.endswith("csv") else JSONL.replace("\\u00fc", "ü")
    folder.write(text.replace("東京", "x").encode(encoding), name)
    with pytest.raises(InputError, match=rf"{name} is not UTF-8.*events\.encoding"):
        folder.read()
    assert folder.column("market", encoding=encoding)[2] == "Zürich"


def test_a_cut_gzip_file_is_named(folder):
    folder.write(b"", "events.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-20])
    with pytest.raises(InputError, match=r"events\.csv\.gz is cut short"):
        folder.read()


@pytest.mark.parametrize("kept", [0, 100, -10])
def test_a_cut_parquet_file_is_named(folder, kept):
    path = folder.write_table(pa.table(list(zip(*ROWS, strict=True)), COLUMNS))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"events\.parquet is cut short"):
        folder.read()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "the log is empty"),
        ("a.csv", HEADER, "the log is empty"),
        ("a.xlsx", "PK", r"format of .*a\.xlsx.*events\.format"),
        ("a.json", '[{"a": 1}]', "not JSON Lines"),
        ("a.csv", "user_id,timestamp,sku\nu,1,A", r"a\.csv.*'sku'.*events\.columns\.listing_id"),
        ("a.csv", "timestamp,listing_id\n1,A", r"user_id or session_id"),
        ("a.csv", f"{HEADER},Listing ID,listing_id\nu,1,A,B,C", "could both be listing_id"),
        ("a.jsonl", "a,b\n", "malformed row"),
        ("a.jsonl", '{"a": 1, "b": 2}', "no column listing_id"),
        ("a.jsonl", '{"listing_id": {"id": 1}}', "holds objects"),
        ("a.jsonl", '{"impressions": [{"id": 1}]}', "holds objects"),
        ("a.jsonl", '{"listing_id": 1.23e17}', "lost digits"),
        ("a.txt", "1 2 3\n4 5\n", 'events.format = "sessions"'),
    ],
)
def test_a_file_that_cannot_be_used_says_why(folder, name, content, cause):
    folder.write(content, name)
    with pytest.raises(InputError, match=cause):
        folder.read()


def test_a_missing_file_is_named(folder):
    with pytest.raises(InputError, match=r"No file found at .*logs"):
        folder.read()
