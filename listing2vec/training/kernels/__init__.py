"""The back ends. Each supplies only the step; `reference` is the one to read first."""

from listing2vec.training.kernels.base import Job, Kernel


def open_kernel(backend: str, job: Job) -> Kernel:
    """Import a back end only when it is chosen: torch alone takes seconds."""
    from listing2vec.training.kernels.cpu import CpuKernel

    return CpuKernel(job)
