"""How many threads to start."""

from joblib import cpu_count


def usable_cpus() -> int:
    """Cores that this process may use, within its affinity mask and a container's CPU limit."""
    return int(cpu_count())
