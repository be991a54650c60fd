"""Attaches a runtime to nicd, the link failover daemon, through the shared library libnicd.

    with nicd.attach(rank=0) as channel:
        while channel.wait():
            print(channel.link(1))
"""

from ._channel import Channel, attach
from ._values import Address, Cause, Error, Link, Path, Pending, Port, RDMAPort, RDMAState, Result, State

__all__ = [
    "Address",
    "Cause",
    "Channel",
    "Error",
    "Link",
    "Path",
    "Pending",
    "Port",
    "RDMAPort",
    "RDMAState",
    "Result",
    "State",
    "attach",
]
