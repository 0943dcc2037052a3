"""Reading events and catalogues, and the marketplace simulator."""
