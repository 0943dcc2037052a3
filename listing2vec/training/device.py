"""Finding a GPU that works."""

import platform
import sys
from ctypes import CDLL, byref, c_int
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from listing2vec.core.errors import Listing2VecError, SettingsError
from listing2vec.core.settings.train import TrainSettings

Device = Literal["cpu", "cuda", "mps"]
_FIRST_DRIVERS = {12: "525", 13: "580"}
"""The first NVIDIA driver for Linux that runs each major version of CUDA."""


class NoGpu(Listing2VecError):
    """The message is a clause that says why no GPU can be used."""


@dataclass(frozen=True)
class Gpu:
    device: Device
    name: str


def named_gpu(settings: TrainSettings) -> Gpu | None:
    """Return the GPU that `train.device` asks for, if any, or raise `SettingsError`."""
    if (device := settings.device) in ("auto", "cpu"):
        return None
    try:
        gpu = find_gpu()
        if gpu.device != device:
            raise NoGpu(f"this machine's GPU is {gpu.device}")
    except NoGpu as reason:
        raise SettingsError(
            f'train.device = "{device}", but there is no such device to use: {reason}. Check the '
            'driver and the torch build, or set train.device = "auto" or "cpu".'
        ) from None
    return gpu


def find_gpu() -> Gpu:
    """A GPU on which torch has just computed something. Raises `NoGpu`."""
    # Importing torch takes seconds, which a machine with no GPU driver is spared.
    if not has_gpu_driver():
        raise NoGpu("no GPU driver was found")
    if not find_spec("torch"):
        raise NoGpu("torch is not installed (`make install` adds it)")
    try:
        return _tried_gpu()
    except NoGpu:
        raise
    except Exception as error:  # a driver or a CUDA library can fail in any way
        raise NoGpu(f"torch cannot use the GPU ({first_line(error)})") from error


def has_gpu_driver() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def driver_cuda() -> tuple[int, int] | None:
    """Return the newest version of CUDA that the NVIDIA driver runs, or None without a driver."""
    version = c_int()
    try:
        CDLL("libcuda.so.1").cuDriverGetVersion(byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _mismatch(torch_cuda: str | None) -> str:
    """Return a clause with the cause and the remedy, if torch's build does not suit the driver."""
    if (driver := driver_cuda()) is None:
        return ""
    runs = f"the NVIDIA driver runs CUDA up to {driver[0]}.{driver[1]}"
    if torch_cuda is None:
        return f", as it is built for the CPU only. Install a CUDA build: {runs}"
    if (needed := int(torch_cuda.partition(".")[0])) <= driver[0]:
        return ""
    return (
        f", as it is built for CUDA {torch_cuda} and {runs}. Update the driver to "
        f"{_FIRST_DRIVERS.get(needed, 'the latest')} or later, or install torch's build for "
        f"CUDA {driver[0]}"
    )


def first_line(error: BaseException) -> str:
    """CUDA's and Triton's errors go on for many lines of advice or code."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:200] if lines else type(error).__name__


def _tried_gpu() -> Gpu:
    import torch

    if torch.cuda.is_available():
        gpu = Gpu("cuda", torch.cuda.get_device_name())
    elif torch.backends.mps.is_available():
        gpu = Gpu("mps", "Apple silicon")
    else:
        raise NoGpu(f"torch {torch.__version__} finds no GPU{_mismatch(torch.version.cuda)}")
    # A card that this build of torch has no code for is "available", and fails here.
    torch.ones(2, device=gpu.device).sum().item()
    return gpu
