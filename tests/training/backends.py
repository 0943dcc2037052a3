"""Each back end on each device, as settings to parametrise a test with."""

from importlib.util import find_spec

import pytest

from listing2vec.training.device import NoGpu, find_gpu

try:
    HAS_CUDA = find_gpu().device == "cuda"
except NoGpu:
    HAS_CUDA = False
ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not HAS_CUDA, reason="needs a CUDA device")]
HAS_TRITON = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
INTERPRETED = [HAS_TRITON, pytest.mark.skipif(HAS_CUDA, reason="Triton runs on the GPU instead")]


def _on(backend, device, marks=()):
    settings = {"backend": backend, "device": device, "threads": 1}
    return pytest.param(settings, id=f"{backend}-{device}", marks=marks)


REFERENCE = [_on("reference", "cpu")]
WHOLE_FAMILY = [_on("cpu", "cpu"), _on("torch", "cpu"), _on("torch", "cuda", ON_GPU)]
TRITON = [_on("triton", "cpu", INTERPRETED), _on("triton", "cuda", ON_GPU)]
SLOW_TRITON = [_on("triton", "cpu", [*INTERPRETED, pytest.mark.slow]), TRITON[1]]
SLOW_REFERENCE = [_on("reference", "cpu", pytest.mark.slow)]
EVERY_BACKEND = SLOW_REFERENCE + WHOLE_FAMILY + SLOW_TRITON
