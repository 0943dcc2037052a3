"""The helpers that start a real server, which the benchmarks share."""

from benchmarks.servers import PATIENCE_SECONDS, eventually, republish, serving

__all__ = ["PATIENCE_SECONDS", "eventually", "republish", "serving"]
