"""Runs MPI all-reduces through a planned switch of rank 0 to its backup port, and back.

    mpirun --host a,b,c --mca btl tcp,self --mca btl_tcp_if_include eth0 python3 -m mpi4py allreduce.py 10.0.0.1

The argument is any address on the rail that MPI uses. MPI itself knows nothing of the switch.
"""

from __future__ import annotations

import socket
import sys
import uuid
from array import array
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

import nicd

WORLD = MPI.COMM_WORLD
NUMBERS = 16384


def local_address(on_rail: str) -> str:
    """Returns this node's address toward another. Connecting a UDP socket sends nothing."""
    family, kind, _, _, remote = socket.getaddrinfo(on_rail, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(remote)
        return str(probe.getsockname()[0])


def step(number: int) -> None:
    """Stands for a step of training: one all-reduce, with its sums checked."""
    values = array("q", [number + WORLD.rank]) * NUMBERS
    WORLD.Allreduce(MPI.IN_PLACE, values)
    if values.count(number * WORLD.size + sum(range(WORLD.size))) != NUMBERS:
        raise RuntimeError(f"step {number} has wrong sums")


def switch_while_working(channel: nicd.Channel, port: nicd.Port) -> int:
    """Takes steps until every rank has seen the switch end, and returns how many."""
    with ThreadPoolExecutor() as pool:
        switch = pool.submit(channel.set_ports, {0: port})
        steps = 0
        while steps == 0 or not WORLD.allreduce(switch.done(), MPI.LAND):
            step(steps)
            steps += 1
        switch.result()
    return steps


def main(on_rail: str) -> None:
    group = WORLD.bcast(str(uuid.uuid4()))
    addresses = WORLD.allgather(local_address(on_rail))
    with nicd.attach(WORLD.rank, group=group, addresses=addresses) as channel:
        WORLD.Barrier()
        for port in nicd.Port.BACKUP, nicd.Port.DEFAULT:
            steps = switch_while_working(channel, port)
            step(steps)
            if WORLD.rank == 0:
                local = sorted({str(link.current.local) for link in channel.links() if link.current})
                print(f"{port.name.lower()}: rank 0 sends by {', '.join(local)}; {steps} steps during the switch")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
