"""Settings, errors, column names and the types that stages pass to each other."""
