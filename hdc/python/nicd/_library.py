"""The structs and functions of nicd_hdc.h, for ctypes. A test compares each struct's layout with the header's."""

from __future__ import annotations

import functools
from ctypes import CDLL, POINTER, Structure, c_bool, c_char, c_char_p, c_int, c_uint8, c_uint32, c_uint64, c_void_p

SONAME = "libnicd.so.1"


class Address(Structure):
    _fields_ = [("bytes", c_uint8 * 16)]


class Path(Structure):
    _fields_ = [("local", Address), ("remote", Address)]


class Link(Structure):
    _fields_ = [
        ("generation", c_uint64),
        ("port", c_uint8),
        ("state", c_uint8),
        ("cause", c_uint8),
        ("in_doubt", c_uint8),
        ("spare", c_uint8 * 4),
        ("current", Path),
        ("standby", Path),
    ]


class RDMAPort(Structure):
    _fields_ = [
        ("address", Address),
        ("device", c_char * 64),
        ("state", c_uint32),
        ("port", c_uint32),
        ("gid_index", c_uint32),
        ("spare", c_uint32),
        ("errors", c_uint64),
    ]


class Choice(Structure):
    _fields_ = [("rank", c_uint32), ("backup", c_bool)]


class Reply(Structure):
    _fields_ = [
        ("ticket", c_uint64),
        ("number", c_uint64),
        ("status", c_uint32),
        ("result", c_uint32),
        ("cause", c_char * 472),
    ]


class Pending(Structure):
    _fields_ = [("ballot", c_uint64), ("count", c_uint32), ("needs_default", c_bool), ("needs_backup", c_bool)]


class Options(Structure):
    _fields_ = [
        ("run_dir", c_char_p),
        ("rank", c_uint32),
        ("group", c_char_p),
        ("addresses", POINTER(Address)),
        ("ranks", c_uint32),
        ("votes", c_bool),
        ("file", c_char_p),
        ("offset", c_uint64),
        ("size", c_uint64),
        ("doubts", c_bool),
    ]


@functools.cache
def load() -> CDLL:
    """Returns libnicd. Only the first attach loads it, so that a program can import the package on any machine."""
    try:
        library = CDLL(SONAME)
    except OSError as error:
        raise OSError(f"{error}; install the package libnicd, or add its directory to LD_LIBRARY_PATH") from None
    library.nicd_attach.argtypes = [POINTER(Options), POINTER(c_void_p), POINTER(Reply)]
    library.nicd_detach.argtypes = [c_void_p]
    library.nicd_detach.restype = None
    library.nicd_ranks.argtypes = [c_void_p]
    library.nicd_ranks.restype = c_uint32
    library.nicd_link.argtypes = [c_void_p, c_uint32, POINTER(Link)]
    library.nicd_rdma_port.argtypes = [c_void_p, POINTER(Address), POINTER(RDMAPort)]
    library.nicd_wait_table.argtypes = [c_void_p, POINTER(c_uint64), c_int]
    library.nicd_table_fd.argtypes = [c_void_p]
    library.nicd_pending.argtypes = [c_void_p, POINTER(Pending), POINTER(Choice), POINTER(c_uint8), c_uint32]
    library.nicd_vote.argtypes = [c_void_p, c_uint64, c_bool]
    library.nicd_set_active.argtypes = [c_void_p, c_uint32, c_bool]
    library.nicd_suspect.argtypes = [c_void_p, c_uint32]
    library.nicd_set_ports.argtypes = [c_void_p, POINTER(c_uint32), POINTER(c_bool), c_uint32, c_int, POINTER(Reply)]
    return library
