"""Attaching, and the calls on a channel."""

from __future__ import annotations

import os
import select
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_bool, c_uint8, c_uint32, c_uint64, c_void_p

from . import _convert, _library
from ._handle import ClosedError, Handle
from ._values import Address, Error, Link, Pending, Port, RDMAPort, RDMAState, Result


def attach(
    rank: int,
    *,
    group: str | None = None,
    addresses: Iterable[Address | str] = (),
    votes: bool = False,
    doubts: bool = False,
    run_dir: str | os.PathLike[str] | None = None,
    file: str | os.PathLike[str] | None = None,
    offset: int = 0,
    size: int = 0,
) -> Channel:
    """Attaches to this node's daemon as a rank. It waits for at most 10 s, and raises Error on failure.

    group is an id that a job's ranks share, and addresses has each rank's port. Without them, the ranks are the
    configuration's. A channel with votes must answer every ballot. doubts asks for Link.in_doubt.

    run_dir defaults to $NICD_RUN_DIR, or else /run/nicd. file, offset and size name memory that is shared with a daemon
    on another machine, and file defaults to $NICD_HDC_FILE.
    """
    ports = [_convert.c_address(address) for address in addresses]
    if bool(group) != bool(ports):
        raise ValueError("group and addresses go together")
    options = _library.Options(
        run_dir=_convert.c_string("run_dir", run_dir),
        rank=_convert.unsigned("rank", rank, 32),
        group=_convert.c_string("group", group),
        addresses=(_library.Address * len(ports))(*ports),
        ranks=len(ports),
        votes=votes,
        file=_convert.c_string("file", file),
        offset=_convert.unsigned("offset", offset, 64),
        size=_convert.unsigned("size", size, 64),
        doubts=doubts,
    )
    pointer = c_void_p()
    why = _library.Reply()
    result = _library.load().nicd_attach(options, pointer, why)
    _check(result, _convert.text(why.cause))
    return Channel(Handle(pointer))


def _check(code: int, cause: str) -> None:
    result = Result(code)
    if result is Result.NO_DAEMON:
        raise Error(result, cause or "nicd is not running")
    if result is not Result.SUCCESS:
        raise Error(result, cause)


def _check_rank(code: int, rank: int) -> None:
    _check(code, f"the group has no rank {rank}" if Result(code) is Result.PARA else "")


def _is_stale(code: int) -> bool:
    return Result(code) is Result.STALE


@contextmanager
def _alone(lock: threading.Lock, call: str) -> Iterator[None]:
    if not lock.acquire(blocking=False):
        raise RuntimeError(f"another thread is in {call} on this channel")
    try:
        yield
    finally:
        lock.release()


class Channel:
    """One rank's attachment, from attach. If the daemon restarts, the channel attaches again by itself.

    Any thread may make any call, but only one at a time may be in wait, and one in set_ports. The channel is closed in
    a child process.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._c = _library.load()
        self._seen = c_uint64(0)
        self._waiting = threading.Lock()
        self._commanding = threading.Lock()
        weakref.finalize(self, handle.close)

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Detaches, as soon as any set_ports has returned. A thread that is in wait gets False."""
        self._handle.close()

    @property
    def ranks(self) -> int:
        """The size of the group."""
        with self._handle.use() as channel:
            return int(self._c.nicd_ranks(channel))

    def link(self, rank: int) -> Link:
        """Reads the link to a rank."""
        raw = _library.Link()
        with self._handle.use() as channel:
            code = self._c.nicd_link(channel, _convert.unsigned("rank", rank, 32), raw)
        if not _is_stale(code):
            _check_rank(code, rank)
        return _convert.link(raw, _is_stale(code))

    def links(self) -> list[Link]:
        """Reads the link to each rank, one row after another."""
        return [self.link(rank) for rank in range(self.ranks)]

    def rdma_port(self, local: Address | str) -> RDMAPort:
        """Reads the RDMA side of the local port with an address, such as a path's."""
        raw = _library.RDMAPort()
        with self._handle.use() as channel:
            code = self._c.nicd_rdma_port(channel, _convert.c_address(local), raw)
        device = _convert.text(raw.device)
        return RDMAPort(RDMAState(raw.state), device, raw.port, raw.gid_index, raw.errors, _is_stale(code))

    def wait(self, timeout: float | None = None) -> bool:
        """Returns True once the links or the pending switch have changed, or the daemon has gone or returned.

        The first call returns True at once, and no change between two calls is missed. The result is False after
        timeout seconds, or if the channel is closed. Signals are handled meanwhile.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            with self._handle.use() as channel, _alone(self._waiting, "wait"):
                return self._wait(channel, deadline)
        except ClosedError:
            return False

    def _wait(self, channel: c_void_p, deadline: float | None) -> bool:
        # The sleep is Python's and not the library's, which would go on through Ctrl-C.
        poller = select.poll()
        poller.register(self._c.nicd_table_fd(channel), select.POLLIN)
        poller.register(self._handle.closing_fd, select.POLLIN)
        while not self._handle.is_closed:
            if Result(self._c.nicd_wait_table(channel, self._seen, 0)) is Result.SUCCESS:
                return True
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                break
            poller.poll(_convert.milliseconds(left))
        return False

    def fileno(self) -> int:
        """Returns a descriptor for select or asyncio. When it is readable, call wait(0) until that returns False."""
        with self._handle.use() as channel:
            return int(self._c.nicd_table_fd(channel))

    def set_ports(self, ports: Mapping[int, Port], timeout: float | None = 60) -> None:
        """Moves some ranks to Port.BACKUP or Port.DEFAULT, on all nodes or on none, and raises Error if none.

        Every rank of the group must make the same call. Other threads run meanwhile, but signals are handled only
        afterwards. A call that times out is withdrawn, unless this node has voted already.
        """
        for rank, port in ports.items():
            if port not in (Port.DEFAULT, Port.BACKUP):
                raise ValueError(f"rank {rank}: want Port.DEFAULT or Port.BACKUP, not {port!r}")
        ranks = (c_uint32 * len(ports))(*(_convert.unsigned("rank", rank, 32) for rank in ports))
        use_backup = (c_bool * len(ports))(*(port is Port.BACKUP for port in ports.values()))
        reply = _library.Reply()
        with self._handle.use() as channel, _alone(self._commanding, "set_ports"):
            code = self._c.nicd_set_ports(channel, ranks, use_backup, len(ports), _convert.milliseconds(timeout), reply)
        _check(code, _convert.text(reply.cause))

    def pending(self) -> Pending | None:
        """Reads the switch that is under way, if there is one."""
        raw = _library.Pending()
        code = Result.AGAIN.value
        # AGAIN means that the daemon was writing, and PARA that a reload has made the group larger.
        while Result(code) in (Result.AGAIN, Result.PARA):
            capacity = self.ranks
            choices = (_library.Choice * capacity)()
            ports = (c_uint8 * capacity)()
            with self._handle.use() as channel:
                code = self._c.nicd_pending(channel, raw, choices, ports, capacity)
        if raw.count == 0 and raw.ballot == 0:
            return None
        request = {choice.rank: Port.BACKUP if choice.backup else Port.DEFAULT for choice in choices[: raw.count]}
        return Pending(raw.ballot or None, request, tuple(Port(port) for port in ports), _is_stale(code))

    def vote(self, ballot: int, yes: bool) -> None:
        """Answers a pending switch's ballot. A no rolls the whole switch back."""
        with self._handle.use() as channel:
            _check(self._c.nicd_vote(channel, _convert.unsigned("ballot", ballot, 64), yes), "")

    def set_active(self, rank: int, active: bool = True) -> None:
        """Has nicd probe the link to a rank fast, for traffic that the kernel does not see."""
        with self._handle.use() as channel:
            _check_rank(self._c.nicd_set_active(channel, _convert.unsigned("rank", rank, 32), active), rank)

    def suspect(self, rank: int) -> None:
        """Has nicd test the path of the link to a rank at once."""
        with self._handle.use() as channel:
            _check_rank(self._c.nicd_suspect(channel, _convert.unsigned("rank", rank, 32)), rank)
