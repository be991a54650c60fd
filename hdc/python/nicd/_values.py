"""The values that a channel returns. The numbers are those of nicd_hdc.h."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from typing import Union

Address = Union[IPv4Address, IPv6Address]


class Result(Enum):
    """The outcome of a call. UNKNOWN stands for a result that a later daemon has added."""

    UNKNOWN = -1
    SUCCESS = 0
    PARA = 1
    PTR = 2
    INTERNAL = 4
    NOT_SUPPORT = 5
    TIMEOUT = 9
    AGAIN = 20
    NO_DAEMON = 100
    STALE = 101
    DENIED = 102

    @classmethod
    def _missing_(cls, value: object) -> Result:
        return cls.UNKNOWN


class Error(Exception):
    """A call that nicd or its library refused, or that failed."""

    def __init__(self, result: Result, cause: str) -> None:
        super().__init__(result, cause)
        self.result = result
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.result.name.lower().replace('_', '-')}: {self.cause}"


class Port(Enum):
    """The port that a link takes. NONE is for a rank on the same node, or on a rail that this rank cannot reach."""

    NONE = 0
    DEFAULT = 1
    BACKUP = 2


class State(Enum):
    """Whether a link works. With INIT the other node has not been heard yet, so keep the connections that you have."""

    INIT = 0
    READY = 1
    STOP = 2


class Cause(Enum):
    """Why a link is not ready on its default port. UNKNOWN stands for a cause that a later daemon has added."""

    UNKNOWN = -1
    NONE = 0
    PEER_ABSENT = 1
    LOCAL_PORT_DOWN = 2
    PEER_PORT_DOWN = 3
    PATH_SILENT = 4
    HELD = 5
    RETURNING = 6
    HOLD_YIELDED = 7
    PATH_LOSSY = 8

    @classmethod
    def _missing_(cls, value: object) -> Cause:
        return cls.UNKNOWN


class RDMAState(Enum):
    """Whether a queue pair can be opened on a port."""

    NONE = 0
    READY = 1
    NO_GID = 2
    DOWN = 3


@dataclass(frozen=True)
class Path:
    """A local and a remote port."""

    local: Address
    remote: Address


@dataclass(frozen=True)
class Link:
    """A row of the link table."""

    port: Port
    state: State
    cause: Cause
    #: Changes with each move. Compare it only for equality.
    generation: int
    current: Path | None
    #: The proven path that a failover would take.
    standby: Path | None
    #: The current path has stopped answering. Set only for an active link of a channel that asked for doubts.
    in_doubt: bool
    #: The daemon has stopped, and this is the last row that it published.
    stale: bool


@dataclass(frozen=True)
class RDMAPort:
    """The RDMA side of a local port."""

    state: RDMAState
    device: str
    port: int
    #: Valid while the port is ready. It can change whenever the port comes back.
    gid_index: int
    #: How much the port's error counters have grown since the daemon started.
    errors: int
    stale: bool


@dataclass(frozen=True)
class Pending:
    """A switch that is under way."""

    #: Identifies the vote, if this rank's vote is wanted.
    ballot: int | None
    #: The port that each named rank is asked to take.
    request: dict[int, Port]
    #: The port that the link to each rank takes.
    ports: tuple[Port, ...]
    stale: bool
