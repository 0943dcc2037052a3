"""Choosing the fastest back end that the settings allow and that passes its checks here."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from listing2vec.core.errors import TrainingError
from listing2vec.core.files import cache_root
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training import checks, device
from listing2vec.training.device import Gpu, NoGpu, first_line
from listing2vec.training.kernels import Backend
from listing2vec.training.kernels.base import KernelJob
from listing2vec.training.shards import Shard, Shards

logger = logging.getLogger(__name__)

SMALL_JOB = 50_000_000
"""Up to this many clicks times epochs, a few cores finish before a GPU is started and timed."""


@dataclass(frozen=True)
class BackendCheck:
    backend: Backend
    clicks_per_second: float = 0.0
    fault: str | None = None
    lasting: bool = True
    """False after a failure that may pass, such as a lack of memory."""

    def __str__(self) -> str:
        return f"{self.backend} at {self.clicks_per_second / 1e6:.2f}M clicks/s"


_VERDICTS = TypeAdapter(list[BackendCheck])


def rank_backends(
    settings: TrainSettings, job: KernelJob, shards: Shards, clicks: int
) -> list[Backend]:
    """Return the back end to train with, followed by those to fall back on."""
    small = clicks * settings.epochs < SMALL_JOB
    gpu = _wanted_gpu(settings, small)
    allowed = allowed_backends(settings, gpu)
    if gpu is None or len(allowed) == 1:
        return allowed
    if small:
        return allowed[-1:]

    memo = _memo_path(gpu, allowed, job)
    remembered = _recall(memo)
    verdicts = remembered or _race(allowed, settings, job, shards[0], memo)
    ranked = sorted((v for v in verdicts if not v.fault), key=lambda v: -v.clicks_per_second)
    faults = "; ".join(f"{v.backend} failed, as {v.fault}" for v in verdicts if v.fault)
    if not ranked:
        raise TrainingError(f'Cannot train on {gpu.name}: {faults}. Set train.device = "cpu".')
    logger.log(
        logging.WARNING if faults else logging.INFO,
        "Training with %s, the fastest of %s%s.%s",
        ranked[0].backend,
        ", ".join(map(str, ranked)),
        f" (remembered in {memo})" if remembered else "",
        f" On {gpu.name}, {faults}." if faults else "",
    )
    return [verdict.backend for verdict in ranked]


def allowed_backends(settings: TrainSettings, gpu: Gpu | None) -> list[Backend]:
    """Return the back ends that the settings permit on this machine, the best tested one last."""
    named = None if settings.backend == "auto" else settings.backend
    if gpu is None:
        return [Backend(named or "cpu", "cpu")]
    triton_fits = (gpu.device, settings.architecture, settings.loss) == (
        "cuda",
        "skipgram",
        "negative",
    )
    on_gpu = ["triton", "torch"] if triton_fits and find_spec("triton") else ["torch"]
    allowed = [Backend(name, gpu.device) for name in ([named] if named else on_gpu)]
    if settings.device == "auto" and named != "triton":
        allowed.append(Backend(named or "cpu", "cpu"))
    return allowed


def examine(
    backend: Backend, settings: TrainSettings, job: KernelJob, shard: Shard
) -> BackendCheck:
    """Check the back end, and time it on this job."""
    try:
        checks.check(backend, settings)
        speed = checks.clicks_per_second(backend, job, shard, settings.learning_rate)
    except checks.WrongResult as error:
        return BackendCheck(backend, fault=str(error))
    except Exception as error:  # a driver, a compiler or the device's memory can fail in any way
        return BackendCheck(backend, fault=f"it raised {first_line(error)!r}", lasting=False)
    return BackendCheck(backend, speed)


def _wanted_gpu(settings: TrainSettings, small: bool) -> Gpu | None:
    if settings.device == "cpu" or settings.backend in ("cpu", "reference"):
        return None
    if settings.device != "auto":
        return device.named_gpu(settings)
    if small and settings.backend == "auto" and device.has_gpu_driver():
        logger.info("Training runs on the CPU: the job is too small to gain from a GPU.")
        return None
    try:
        return device.find_gpu()
    except NoGpu as reason:
        level = logging.WARNING if device.has_gpu_driver() else logging.INFO
        logger.log(level, "Training runs on the CPU: %s.", reason)
        return None


def _race(
    backends: list[Backend], settings: TrainSettings, job: KernelJob, shard: Shard, memo: Path
) -> list[BackendCheck]:
    verdicts = [examine(backend, settings, job, shard) for backend in backends]
    if all(verdict.lasting for verdict in verdicts):
        with suppress(OSError):  # without a cache folder, each training races
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_bytes(_VERDICTS.dump_json(verdicts))
    return verdicts


def _recall(memo: Path) -> list[BackendCheck]:
    try:
        return _VERDICTS.validate_json(memo.read_bytes())
    except (OSError, ValidationError):
        return []


def _memo_path(gpu: Gpu, backends: list[Backend], job: KernelJob) -> Path:
    """A verdict holds for this hardware, these libraries, and jobs of about this shape."""
    libraries = [version(n) for n in ("listing2vec", "numba", "torch", "triton") if find_spec(n)]
    objective = job.objective._replace(context_start=bool(job.objective.context_start))
    shape = objective, job.weights.shape[1], len(job.samplers.keep).bit_length()
    digest = hashlib.sha256(repr((gpu, job.threads, backends, libraries, shape)).encode())
    return cache_root() / "backends" / f"{digest.hexdigest()[:16]}.json"
