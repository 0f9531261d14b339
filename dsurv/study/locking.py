"""Lets one run at a time write to a folder."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock, SoftFileLease, Timeout

_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP}
_LEASE_SECONDS = 30.0  # without a heartbeat, after which its run counts as dead


@contextmanager
def locked(folder: Path) -> Iterator[Event]:
    """The system lets go of a dead run's lock. Where it has no locks, a heartbeat stands in.

    The event is set if another run has taken the folder over, as after a long suspension.
    """
    is_lost = Event()
    with ExitStack() as stack:
        try:
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0, fallback_to_soft=False))
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                lease = SoftFileLease(
                    folder / ".lease",
                    lease_duration=_LEASE_SECONDS,
                    on_compromise=lambda _: is_lost.set(),
                    timeout=1.5 * _LEASE_SECONDS,
                )
                stack.enter_context(lease)
        except Timeout:
            raise in_use(folder) from None
        yield is_lost


def in_use(folder: Path) -> ValueError:
    return ValueError(f"Another run is writing to {folder}. Wait for it, or use shards.")
