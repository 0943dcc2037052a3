"""Small logs written to disk and read back."""

import csv
import gzip
from datetime import UTC, datetime

import pyarrow.parquet as pq

from listing2vec.core.settings import Settings
from listing2vec.logs.events import read_events
from listing2vec.sessions.records import send_sessions

HEADER = "user_id,timestamp,listing_id"
START = 1_709_287_200


def at(seconds):
    return datetime.fromtimestamp(START + seconds, UTC)


def settings_of(**events):
    return Settings.model_validate({"events": events})


class Folder:
    """Event files in `logs`, with scratch space and a rejects file beside it."""

    def __init__(self, root):
        self.logs = root / "logs"
        self.work = root / "work"
        self.rejects_file = root / "rejects.csv"

    def write(self, content, name="events.csv"):
        if isinstance(content, list):
            content = "".join(f"{line}\n" for line in content)
        data = content.encode() if isinstance(content, str) else content
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    def write_table(self, table, name="events.parquet"):
        path = self.write(b"", name)
        pq.write_table(table, path)
        return path

    def read(self, since=None, until=None, **events):
        log = read_events(
            [str(self.logs)],
            settings_of(**events),
            self.work,
            since=since,
            until=until,
            rejects=self.rejects_file,
        )
        assert log.rows.read == log.rows.kept + sum(log.rows.dropped.values())
        return log

    def rows(self, **options):
        return rows_of(self.read(**options))

    def column(self, name, **options):
        return [row[name] for row in self.rows(**options)]

    def sessions(self, **events):
        """The clicks of each session, and the funnel."""
        records = []
        funnel = send_sessions([str(self.logs)], settings_of(**events), self.work, records.append)
        return [record["listings"] for record in records], funnel

    def rejects(self):
        with self.rejects_file.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))


def rows_of(log):
    """In order of arrival, without `arrival` itself."""
    table = pq.read_table(log.folder, partitioning=None)
    ordered = table.sort_by([("arrival", "ascending"), ("event", "descending")])
    return ordered.drop_columns("arrival").to_pylist()
