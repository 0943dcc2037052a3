"""A log that needs every correction that the reader makes."""

import gzip
import random
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
from deltalake import write_deltalake


def write_messy_log(folder):
    """Write files of every format, in which each correction needs rows of another file."""
    rng, start = random.Random(0), datetime(2024, 3, 1, tzinfo=UTC)

    def row(days):
        user, listing = rng.randrange(30), rng.randrange(40)
        kind = rng.choice(["click"] * 10 + ["book", "book", "refund", "login", "scroll"])
        return {
            "user_id": rng.choice([f"u{user}", None]),
            "anonymous_id": rng.choice([f"d{user}", None]),
            "session_id": rng.choice([f"s{user // 2}", None]),
            "timestamp": start + timedelta(days=rng.choice(days), minutes=rng.randrange(50)),
            "event": kind,
            "listing_id": f"L{listing}" if kind == "click" else f"L{listing % 3}",
            "order_id": f"o{rng.randrange(150)}" if kind in ("book", "refund") else None,
            "market": rng.choice(["north", "south", None]),
            "price": float(rng.randrange(100)),
            "group_id": f"G{listing // 2}" if kind == "click" else None,
        }

    def frame(days):
        return pd.DataFrame([row(days) for _ in range(600)])

    folder.mkdir()
    # Only the last file shows that these dates have the day first.
    early, late, typed, table = frame([1, 2]), frame([14]), frame(range(15)), frame([13, 14])
    text = early.to_csv(index=False, date_format="%d/%m/%Y %H:%M")
    (folder / "a.csv.gz").write_bytes(gzip.compress(f"{text}too,few\n".encode()))
    late.loc[[5, 590], ["event", "listing_id"]] = "click", None
    late.to_csv(folder / "z.csv", index=False, date_format="%d/%m/%Y %H:%M")
    again = pd.concat([early[:50], table[:50]]).astype({"timestamp": str})
    again.to_json(folder / "b.jsonl", orient="records", lines=True)
    typed.loc[[10, 590], ["event", "timestamp"]] = "click", None
    typed.assign(padding=[rng.randbytes(100) for _ in range(600)]).to_parquet(
        folder / "c.parquet", row_group_size=100
    )
    padded = table.assign(padding=[rng.randbytes(100) for _ in range(600)])
    for start in (0, 300):
        rows = pa.table(padded[start : start + 300].reset_index(drop=True))
        write_deltalake(folder / "d", rows, mode="append")
    table[["user_id", "timestamp", "listing_id"]][:20].to_csv(
        folder.with_name("bookings.csv"), index=False
    )
