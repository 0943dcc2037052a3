"""What `listing2vec init` guesses from a sample of the input. A run only obeys its settings."""
