"""How much more memory this process can take."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import Array, c_double
from dataclasses import dataclass
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By a hierarchy's controllers, which version 2 leaves empty: its limit, its usage, and the caches that count as usage.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
}


@dataclass(frozen=True)
class Share:
    """One worker's place among those that run side by side."""

    total_bytes: float  # what there was for them all
    claims: "Array[c_double]"  # bytes that each needs for the file in hand, in memory that they all see
    place: int

    @property
    def others_bytes(self) -> float:
        return sum(self.claims) - self.claims[self.place]

    def claim(self, count: float) -> None:
        self.claims[self.place] = count


def machine_bytes() -> float:
    """What is free in the machine and in every control group above this process. Other processes draw on it too."""
    import psutil

    return min([psutil.virtual_memory().available, *_free_in_cgroups()])


def process_bytes() -> float:
    """What `ulimit -v` and `ulimit -d` leave."""
    if sys.platform != "linux":  # no other system enforces them
        return math.inf
    import resource

    import psutil

    used = psutil.Process().memory_info()
    limits = ((resource.getrlimit(resource.RLIMIT_AS), used.vms), (resource.getrlimit(resource.RLIMIT_DATA), used.data))
    return min(math.inf if limit == resource.RLIM_INFINITY else limit - taken for (limit, _), taken in limits)


def resident_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def _free_in_cgroups() -> Iterator[int]:
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit, usage, caches = _CGROUP_FILES[controllers]
        group = Path(name.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # a container sees only its own part of the path; "max" is no limit
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield free + sum(int(counts.get(cache, 0)) for cache in caches)
