"""Events to sessions, on DuckDB or Spark."""
