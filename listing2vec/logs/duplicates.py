"""Finding rows that are equal in every mapped column, from a narrow file of digests.

Two rows are equal when they share their time and a 64-bit hash of all their columns. So the search
reads and spills 24 bytes a row, however wide the log is.
"""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.logs.cleaning import COLUMNS
from listing2vec.logs.database import Database, parquet_scan

# A null list hashes unlike any other null, and so unlike a column that the file lacks.
_VALUES = {c.IMPRESSIONS: f"if({c.IMPRESSIONS} IS NULL, NULL, hash({c.IMPRESSIONS}))"}


@dataclass(frozen=True)
class Duplicates:
    """Call `note` on every batch, then `find` once, then `among`. Any thread may call."""

    database: Database
    folder: Path

    def note(self, events: pa.Table, name: str) -> None:
        values = ", ".join(
            _VALUES.get(n, n) if n in events.column_names else "NULL" for n in COLUMNS
        )
        with self.database.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            cursor.register("batch", events)
            digests = cursor.sql(f"SELECT hash({values}) AS digest FROM batch").to_arrow_table()
        for column in (c.TIMESTAMP, c.ARRIVAL):
            digests = digests.append_column(column, events[column])
        self.folder.mkdir(exist_ok=True)
        pq.write_table(digests, self.folder / name, compression="none", use_dictionary=False)

    def find(self) -> None:
        self.database.execute(f"""
            CREATE VIEW digests AS FROM {parquet_scan(self.folder)};
            CREATE TABLE repeated AS SELECT digest FROM digests GROUP BY digest HAVING count(*) > 1;
            CREATE TABLE duplicates AS
            SELECT arrival FROM digests SEMI JOIN repeated USING (digest)
            QUALIFY row_number() OVER (PARTITION BY digest, timestamp ORDER BY arrival) > 1
            ORDER BY arrival
        """)

    def among(self, arrivals: range) -> pa.Array:
        """The arrivals in this range whose row repeats an earlier one."""
        within = f"arrival >= {arrivals.start} AND arrival < {arrivals.stop}"
        with self.database.cursor() as cursor:
            return (
                cursor.sql(f"FROM duplicates WHERE {within}").to_arrow_table()[0].combine_chunks()
            )
