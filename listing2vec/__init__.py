"""Listing embeddings from click logs."""
