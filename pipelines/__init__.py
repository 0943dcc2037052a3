"""Prefect flows around the listing2vec workflow."""
