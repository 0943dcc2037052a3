"""Where training runs, and on which kernel."""

import logging
import platform
import sys
from ctypes import CDLL
from typing import Literal

from listing2vec.core.errors import SettingsError
from listing2vec.core.settings.train import TrainSettings

logger = logging.getLogger(__name__)

Device = Literal["cpu", "cuda", "mps"]


def choose_device(settings: TrainSettings) -> Device:
    """The device that the settings name, or for `auto` the best one here."""
    if settings.device == "cpu" or settings.backend in ("cpu", "reference"):
        return "cpu"
    found = _find_gpu()
    if settings.device not in ("auto", found):
        raise SettingsError(
            f'train.device = "{settings.device}", but torch finds no such device. Check the '
            'driver and the torch build, or set train.device = "auto" or "cpu".'
        )
    return found or "cpu"


def choose_backend(settings: TrainSettings, device: Device) -> str:
    if settings.device == settings.backend == "auto" and device == "cpu":
        logger.info("No GPU found, so training runs on the CPU.")
    if settings.backend != "auto":
        return settings.backend
    return "cpu" if device == "cpu" else "torch"


def _find_gpu() -> Device | None:
    apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    # Importing torch takes seconds, which a machine with no GPU driver is spared.
    if not apple_silicon and not _has_cuda_driver():
        return None
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def _has_cuda_driver() -> bool:
    try:
        CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
