import os

from tests.training.backends import HAS_CUDA

if not HAS_CUDA:
    # Read when Triton is first imported.
    os.environ["TRITON_INTERPRET"] = "1"
