"""One training loop, its samplers and its kernels."""
