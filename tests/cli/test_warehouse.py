"""A nightly job whose clicks and bookings are two tables in PostgreSQL."""

import re
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

from tests.cli.commands import cli
from tests.postgres import PASSWORD

SAMPLE = Path(__file__).parents[2] / "data"


@pytest.mark.slow
def test_a_run_and_its_features_from_tables_are_those_of_the_file(postgres, tmp_path):
    postgres.execute("""
        CREATE TABLE log (timestamp timestamptz, user_id text, event text, listing_id text,
            dwell_seconds real, search_id text, position int, impressions text);
        CREATE VIEW clicks AS SELECT * FROM log WHERE event <> 'book';
        CREATE VIEW orders AS
        SELECT timestamp AS placed, user_id AS guest, listing_id, search_id
        FROM log WHERE event = 'book'
    """)
    with (
        psycopg.connect(postgres.url) as connection,
        connection.cursor().copy("COPY log FROM STDIN (FORMAT csv, HEADER)") as rows,
    ):
        rows.write((SAMPLE / "events.csv").read_bytes())
    store = ["--store", tmp_path / "store"]
    tables = [postgres.table("clicks"), "--bookings", postgres.table("orders"), *store]
    mapping = ["--set=bookings.columns.timestamp=placed", "--set=bookings.columns.user_id=guest"]
    run = ["run", *tables, *mapping, "--config", SAMPLE / "settings.toml", "--direct", "--force"]

    first, from_file = cli(*run), cli("sessions", SAMPLE / "events.csv")
    used = re.compile(r"(?:clicks|bookings) used +([\d,]+)")
    assert len(used.findall(first.out)) == 2, first.err
    assert used.findall(first.out) == used.findall(from_file.err)
    assert "Input unchanged" in cli(*run).out
    files = filter(Path.is_file, (tmp_path / "store").rglob("*"))
    assert not any(PASSWORD.encode() in file.read_bytes() for file in files)

    (version,) = (tmp_path / "store/versions").iterdir()
    labels = []
    for inputs in (tables, [SAMPLE / "events.csv", *store]):
        out = tmp_path / f"{len(labels)}.parquet"
        exported = cli("export", "features", *inputs, "--version", version.name, "--out", out)
        assert exported.status == 0, exported.err
        labels.append(sorted(pq.read_table(out)["label"].to_pylist()))
    assert labels[0] == labels[1]
    assert labels[0][-1] == 1

    postgres.execute("DELETE FROM orders WHERE placed = (SELECT min(placed) FROM orders)")
    assert used.findall(cli(*run).out) not in ([], used.findall(first.out))
