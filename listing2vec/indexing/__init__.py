"""Making a version's retrieval files: from a training, or from a version and a newer catalogue."""
