"""How many cores a process may use. A runtime counts the machine's, and surplus threads only wait for each other."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def thread_limit() -> int:
    """Return the cores that affinity, a container's quota or OMP_NUM_THREADS allow, or 0 if that is all of them."""
    limits = [*_cgroup_quotas()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if os.environ.get("OMP_NUM_THREADS", "").isdecimal():
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    return min((limit for limit in limits if 0 < limit < (os.cpu_count() or 1)), default=0)


def _cgroup_quotas() -> Iterator[int]:
    """Yield the quotas, in whole cores, of this process's cgroup and those above it; in cgroup v1, the container's."""
    own = next((Path(word[4:]) for word in _read_words(OWN_CGROUPS) if word.startswith("0::/")), Path())
    pairs = [_read_words(CGROUPS / group / "cpu.max") for group in (own, *own.parents)]
    pairs.append(_read_words(CGROUPS / "cpu/cpu.cfs_quota_us") + _read_words(CGROUPS / "cpu/cpu.cfs_period_us"))
    for pair in pairs:
        if len(pair) == 2 and pair[0].isdecimal():  # no quota is written as max, or as -1
            yield math.ceil(int(pair[0]) / int(pair[1]))


def _read_words(file: Path) -> list[str]:
    try:
        return file.read_text("utf-8", "replace").split()
    except OSError:
        return []
