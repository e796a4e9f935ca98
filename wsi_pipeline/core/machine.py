"""What this process may use of the machine."""

from functools import cache


@cache
def usable_cores() -> int:
    """Within the affinity mask and the cgroup's quota, as under Slurm or Docker."""
    from dask.system import cpu_count

    return int(cpu_count())
