"""The lifetime of a C channel. The library allows no call beside or after nicd_detach, nor any other in a child."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p

from . import _library


class ClosedError(ValueError):
    """A call on a closed channel. It is a ValueError, as for a closed file."""


class Handle:
    """Owns a C channel, and detaches it once it is closed and no call is using it."""

    def __init__(self, pointer: c_void_p) -> None:
        self._pointer: c_void_p | None = pointer
        # The lock is re-entrant, because a signal handler or the garbage collector may close the handle.
        self._lock = threading.RLock()
        self._users = 0
        self._is_closed = False
        try:
            # closing_fd becomes readable when the handle is closed, and so wakes a thread that waits.
            self.closing_fd, self._closer_fd = os.pipe()
        except OSError:
            _library.load().nicd_detach(pointer)
            raise
        _handles.add(self)

    @contextmanager
    def use(self) -> Iterator[c_void_p]:
        with self._lock:
            self._users += 1
        try:
            if self._is_closed or self._pointer is None:
                raise ClosedError("the channel is closed")
            yield self._pointer
        finally:
            with self._lock:
                self._users -= 1
                self._detach_if_unused()

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            os.write(self._closer_fd, b"\0")
            self._detach_if_unused()

    def close_in_child(self) -> None:
        """Drops a child's copy of the channel. The lock and the users belong to threads that the child lacks."""
        self._lock = threading.RLock()
        self._users = 0
        self._is_closed = True
        self._detach_if_unused()

    def _detach_if_unused(self) -> None:
        pointer = self._pointer
        if not self._is_closed or self._users > 0 or pointer is None:
            return
        self._pointer = None
        _library.load().nicd_detach(pointer)
        os.close(self.closing_fd)
        os.close(self._closer_fd)


_handles: weakref.WeakSet[Handle] = weakref.WeakSet()


def _close_all_in_child() -> None:
    """A child that kept the socket, such as a data loader's worker, would hide its parent's death from nicd."""
    for handle in list(_handles):
        handle.close_in_child()


os.register_at_fork(after_in_child=_close_all_in_child)
