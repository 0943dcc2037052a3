"""Exact and approximate search, co-visits, the score, the neighbour table, cold start."""
