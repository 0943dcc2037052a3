"""Immutable versions, and the pointer to the served one."""
