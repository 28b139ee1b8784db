"""Keeping an encoder from changing how the host program's threads are scheduled."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def keeping_priority() -> Iterator[None]:
    """As root, SVT-AV1 gives its caller and its own threads real-time priority. Children inherit it, and can hang."""
    if sys.platform != "linux":
        yield
        return
    policy, parameters, earlier = os.sched_getscheduler(0), os.sched_getparam(0), _threads()
    try:
        yield
    finally:
        if (os.sched_getscheduler(0), os.sched_getparam(0)) != (policy, parameters):
            for thread in {0} | _threads() - earlier:  # 0 is the caller
                with suppress(ProcessLookupError):
                    os.sched_setscheduler(thread, policy, parameters)


def _threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))
