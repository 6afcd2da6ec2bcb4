"""The limits that containers and users put on this process's CPUs."""

import math
import os
from contextlib import suppress
from functools import cache


def limit_cpu_count(count: int) -> int:
    """Return the minimum of `count`, the cgroup quota and `OMP_NUM_THREADS`."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        count = min(count, int(requested))
    return max(1, int(min(count, read_cgroup_quota())))


@cache
def read_cgroup_quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """Return the lowest CPU quota of this process's cgroup and its ancestors, in CPUs."""
    cgroups = {"/"}
    for line in _read_text(membership).splitlines():
        _, controllers, cgroup = line.split(":", 2)
        while len(cgroup) > 1 and (not controllers or "cpu" in controllers.split(",")):
            cgroups.add(cgroup)
            cgroup = os.path.dirname(cgroup)
    quota = math.inf
    for cgroup in cgroups:
        v1_prefix = f"{root}/cpu{cgroup}/cpu.cfs_"
        fields = (
            _read_text(f"{root}{cgroup}/cpu.max")
            or _read_text(f"{v1_prefix}quota_us") + " " + _read_text(f"{v1_prefix}period_us")
        ).split()
        if len(fields) == 2 and fields[0].isdecimal():
            quota = min(quota, int(fields[0]) / int(fields[1]))
    return quota


def _read_text(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""
