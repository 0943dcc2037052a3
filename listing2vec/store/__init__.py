"""Immutable versions, and the pointers to those that are served."""
