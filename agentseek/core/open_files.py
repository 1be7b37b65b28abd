"""The operating system's limit on a process's open files, of which each connection is one."""

import resource
from contextlib import suppress

# The second is the most that macOS allows, where the hard limit is "unlimited".
_WANTED = (65_536, 10_240)
_KEPT = 2048


def raise_file_limit() -> None:
    """The usual soft limit is 1,024, and any process may raise it up to the hard limit."""
    for wanted in _WANTED:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def files_for_clients() -> int:
    """The other files are kept for the database, and for what graphs and webhooks open."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _WANTED[0] if soft == resource.RLIM_INFINITY else soft
    return limit - min(limit // 2, _KEPT)
