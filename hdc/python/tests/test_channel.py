"""Tests against two real daemons, a and b, which test/libraries_test.go starts and describes in the environment."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import threading
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import nicd

RUN_DIRS = [os.environ["RUN_DIR_A"], os.environ["RUN_DIR_B"]]
HOME = nicd.Path(ip_address("10.0.0.1"), ip_address("10.0.0.2"))
BACKUP = nicd.Path(ip_address("10.1.0.1"), ip_address("10.1.0.2"))


def start_nicd(*arguments: str) -> subprocess.Popen[str]:
    command = [os.environ["NICD"], "--run-dir", RUN_DIRS[0], *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def await_link(channel: nicd.Channel, holds: Callable[[nicd.Link], bool]) -> nicd.Link:
    while not holds(link := channel.link(1)):
        channel.wait()
    return link


def settle(channel: nicd.Channel) -> None:
    await_link(channel, lambda link: link.current == HOME and link.standby == BACKUP)
    while channel.wait(0):
        pass


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


class Running(unittest.TestCase):
    def attach(self, rank: int, votes: bool = False) -> nicd.Channel:
        addresses = ["10.0.0.1", HOME.remote]
        channel = nicd.attach(rank, group=self.id()[-60:], addresses=addresses, votes=votes, run_dir=RUN_DIRS[rank])
        self.addCleanup(channel.close)
        return channel

    def test_the_link_table(self) -> None:
        with nicd.attach(0, run_dir=RUN_DIRS[0]) as channel:
            settle(channel)
            own, link = channel.links()
            self.assertEqual((own.port, own.current, own.standby), (nicd.Port.NONE, None, None))
            self.assertEqual((link.port, link.state, link.stale), (nicd.Port.DEFAULT, nicd.State.READY, False))
            self.assertIs(channel.rdma_port(HOME.local).state, nicd.RDMAState.NONE)
            self.assertIsNone(channel.pending())
            channel.set_active(1)
            channel.suspect(1)
        self.assertRaisesRegex(ValueError, "closed", channel.link, 1)

    def test_set_ports_moves_the_link_and_wakes_a_reader(self) -> None:
        channels = [self.attach(0), self.attach(1)]
        settle(channels[0])
        with ThreadPoolExecutor() as pool:
            for port, path in (nicd.Port.BACKUP, BACKUP), (nicd.Port.DEFAULT, HOME):
                for call in [pool.submit(channel.set_ports, {0: port}) for channel in channels]:
                    call.result()
                self.assertTrue(select.select([channels[0]], [], [])[0])
                self.assertTrue(channels[0].wait(0))
                self.assertEqual(await_link(channels[0], lambda link: link.port is port).current, path)

    def test_ranks_that_disagree_get_an_error(self) -> None:
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(self.attach(rank).set_ports, {rank: nicd.Port.BACKUP}) for rank in (0, 1)]
        for call in calls:
            self.assertRaisesRegex(nicd.Error, "^internal: .*rank", call.result)

    def test_a_call_that_no_other_rank_joins_times_out(self) -> None:
        with self.assertRaises(nicd.Error) as caught:
            self.attach(0).set_ports({0: nicd.Port.BACKUP}, timeout=0.01)
        self.assertIn(caught.exception.result, (nicd.Result.TIMEOUT, nicd.Result.INTERNAL))

    def test_a_vote_decides_an_operators_drain(self) -> None:
        channel = self.attach(0, votes=True)
        answered = None
        for command, yes, path in ("drain", False, HOME), ("drain", True, BACKUP), ("undrain", True, HOME):
            with start_nicd(command, "a/eth0") as operator:
                while (pending := channel.pending()) is None or pending.ballot is None or pending.ballot == answered:
                    channel.wait()
                self.assertIs(pending.ports[1], nicd.Port.BACKUP if command == "drain" else nicd.Port.DEFAULT)
                channel.vote(pending.ballot, yes)
                answered = pending.ballot
                output, _ = operator.communicate()
            self.assertEqual(operator.returncode, 0 if yes else 1, output)
            await_link(channel, lambda link: link.current == path)

    def test_bad_arguments_are_refused(self) -> None:
        channel = self.attach(0)
        self.assertRaisesRegex(nicd.Error, "^para: the group has no rank 2", channel.link, 2)
        self.assertRaisesRegex(nicd.Error, "no rank 2", channel.suspect, 2)
        self.assertRaisesRegex(ValueError, "not between", channel.link, 2**32 + 1)
        self.assertRaisesRegex(ValueError, "not between", channel.set_ports, {-1: nicd.Port.BACKUP})
        self.assertRaisesRegex(ValueError, "want Port", channel.set_ports, {0: True})
        self.assertRaisesRegex(ValueError, "go together", nicd.attach, 0, group="job")
        self.assertRaisesRegex(ValueError, "null", nicd.attach, 0, group="a\0b", addresses=["10.0.0.1"])
        self.assertRaisesRegex(ValueError, "IPv4 or IPv6", nicd.attach, 0, group="job", addresses=["node-a"])
        self.assertRaisesRegex(nicd.Error, "^para: .", nicd.attach, 1, run_dir=RUN_DIRS[0])
        self.assertRaisesRegex(nicd.Error, "^no-daemon: .", nicd.attach, 0, run_dir=RUN_DIRS[0] + "/none")

    def test_closing_ends_a_wait_and_frees_everything(self) -> None:
        before = descriptors()
        channel = self.attach(0)
        settle(channel)
        self.assertFalse(channel.wait(0.01))
        with ThreadPoolExecutor() as pool:
            waiter = pool.submit(lambda: all(iter(channel.wait, False)))
            while not channel._waiting.locked():
                os.sched_yield()
            channel.close()
            waiter.result()
        nicd.attach(0, run_dir=RUN_DIRS[0])  # is dropped without a close
        self.assertEqual(descriptors(), before)

    def test_ctrl_c_ends_a_wait(self) -> None:
        channel = self.attach(0)
        settle(channel)
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            while channel.wait():
                pass

    def test_a_child_drops_the_channel_and_the_parent_keeps_it(self) -> None:
        before = descriptors()
        channel = self.attach(0)
        child = os.fork()
        if child == 0:
            os._exit(descriptors() != before or channel.wait())
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        channel.suspect(1)
        self.assertTrue(channel.wait())
        self.assertFalse(channel.link(1).stale)


class Stopping(unittest.TestCase):
    """This class stops a's daemon, so it runs last."""

    def test_the_last_table_stays_readable(self) -> None:
        with nicd.attach(0, run_dir=RUN_DIRS[0]) as channel:
            settle(channel)
            os.kill(int(os.environ["PID_A"]), signal.SIGTERM)
            self.assertEqual(await_link(channel, lambda link: link.stale).current, HOME)
            self.assertRaisesRegex(nicd.Error, "^no-daemon: .", channel.set_ports, {0: nicd.Port.BACKUP})
