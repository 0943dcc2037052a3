"""Ranking features and type embeddings."""
