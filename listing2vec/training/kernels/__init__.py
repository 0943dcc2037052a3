"""Back ends of the training loop: each supplies only the step."""
