"""Converts between Python's values and the library's. ctypes would cut a number or a string short without a word."""

from __future__ import annotations

import math
import operator
import os
from ipaddress import IPv6Address, ip_address

from . import _library
from ._values import Address, Cause, Link, Path, Port, State

_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_LONGEST_TIMEOUT_MS = 2**31 - 1


def unsigned(name: str, value: int, bits: int) -> int:
    value = operator.index(value)
    if not 0 <= value < 2**bits:
        raise ValueError(f"{name} {value} is not between 0 and {2**bits - 1}")
    return value


def c_string(name: str, value: str | os.PathLike[str] | None) -> bytes | None:
    if value is None:
        return None
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{name} has a null character")
    return encoded


def milliseconds(seconds: float | None) -> int:
    """Returns a timeout as the library and poll take it, where -1 means none."""
    if seconds is None:
        return -1
    return math.ceil(min(max(seconds * 1000, 0), _LONGEST_TIMEOUT_MS))


def c_address(typed: Address | str) -> _library.Address:
    address = ip_address(typed)
    prefix = _MAPPED_PREFIX if address.version == 4 else b""
    return _library.Address.from_buffer_copy(prefix + address.packed)


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def _address(raw: _library.Address) -> Address:
    address = IPv6Address(bytes(raw))
    return address.ipv4_mapped or address


def _path(raw: _library.Path) -> Path | None:
    if not any(bytes(raw)):
        return None
    return Path(_address(raw.local), _address(raw.remote))


def link(raw: _library.Link, stale: bool) -> Link:
    return Link(
        port=Port(raw.port),
        state=State(raw.state),
        cause=Cause(raw.cause),
        generation=raw.generation,
        current=_path(raw.current),
        standby=_path(raw.standby),
        in_doubt=bool(raw.in_doubt),
        stale=stale,
    )
