"""The learned ranker: its terms, its network, and how that is fitted."""
