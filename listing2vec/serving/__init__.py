"""The HTTP application and the explorer page."""
