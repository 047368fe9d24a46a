"""The program that stands between the gateway and its commands. It uses the standard library alone.

It starts as a fork server, because a fork is much quicker than a fresh interpreter. For each command the
gateway sends it four descriptors: a socket (the *line*) and the command's standard streams. It forks a
keeper, which speaks JSON lines:

    keeper  → {"ready": true}
    gateway → {"argv": […], "environment": {…}, "folder": "…", "grace": 2.0, "deadlines": null}
    keeper  → {"started": true} or {"error": "…"}
    gateway → [term_at, kill_at], any number of times, on the machine's monotonic clock
    keeper  → {"exit_code": 0, "expired": false}, once every process is gone

The gateway ends a command by closing the line, so its death needs no handling of its own.
"""

import ctypes
import json
import math
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

PR_SET_CHILD_SUBREAPER = 36
SYS_PIDFD_OPEN = 434
ADOPTS_ORPHANS = sys.platform == "linux"

STOP_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
POLL_INTERVAL = 0.02
LONGEST_WAIT = 3600.0
LISTINGS = 3

# Looked up once, before any fork.
prctl = ctypes.CDLL(None).prctl if ADOPTS_ORPHANS else None


def main() -> None:
    # Off standard input, or each keeper would hold the socket open and hide this process's death.
    requests = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    serve(requests, watch_process(os.getppid()))


def serve(requests: socket.socket, gateway: list[int]) -> None:
    """Fork a keeper for each request, until the gateway and all the keepers are gone."""
    adopt_orphans()
    signals = watch_signals({signal.SIGCHLD})
    # A line stays open until its keeper is reaped, so it closes only when the processes are gone.
    lines: dict[int, int] = {}
    watched = [requests.fileno(), *gateway]

    while watched or lines:
        ready = wait_for([signals, *watched], math.inf)
        if signals in ready:
            os.read(signals, 4096)
            bury_keepers(lines)
        elif requests.fileno() in ready and (descriptors := receive_descriptors(requests)):
            fork_keeper(descriptors, lines, gateway, [signals, requests.fileno()])
        elif ready:
            watched = []
            requests.close()


def receive_descriptors(requests: socket.socket) -> list[int]:
    try:
        return socket.recv_fds(requests, 1, 4)[1]
    except OSError:
        return []


def fork_keeper(
    descriptors: list[int], lines: dict[int, int], gateway: list[int], private: list[int]
) -> None:
    line, *streams = descriptors
    try:
        pid = os.fork()
    except OSError as error:
        report(line, error=str(error))
        close_all(descriptors)
        return

    if pid:
        lines[pid] = line
        close_all(streams)
        return

    try:
        os.close(signal.set_wakeup_fd(-1))
        close_all([*private, *lines.values()])
        Keeper(line, gateway).keep(streams)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def bury_keepers(lines: dict[int, int]) -> None:
    """Reap keepers. One that was killed leaves its processes to this one, which kills them."""
    ended, _ = reap()
    if ADOPTS_ORPHANS and any(ended.values()):
        give_up = time.monotonic() + 5
        while (groups := descendant_groups(lines.keys() - ended.keys())) and time.monotonic() < give_up:
            signal_groups(groups, signal.SIGKILL)
            time.sleep(POLL_INTERVAL)
            ended |= reap()[0]

    close_all([lines.pop(pid) for pid in ended if pid in lines])


class Keeper:
    """Starts one command, and outlives everything that it starts."""

    def __init__(self, line: int, gateway: list[int]) -> None:
        os.setsid()
        adopt_orphans()
        self.line = line
        self.gateway = gateway
        self.signals = watch_signals({signal.SIGCHLD, *STOP_SIGNALS})
        self.unread = b""
        self.dismissed = False
        self.term_at = self.kill_at = math.inf
        self.command = 0
        self.exit_code: int | None = None

    def keep(self, streams: list[int]) -> None:
        report(self.line, ready=True)
        messages: list[Any] = []
        while not messages and not self.dismissed:
            messages = self.listen(math.inf)
        if self.dismissed:
            return

        request, *renewals = messages
        self.renew([request["deadlines"], *renewals])
        try:
            self.start(request, streams)
        except (OSError, ValueError) as error:
            report(self.line, error=str(error))
            return
        report(self.line, started=True)

        while self.exit_code is None and not self.dismissed and time.monotonic() < self.term_at:
            self.renew(self.listen(self.term_at))
            self.any_left()

        expired = self.exit_code is None and not self.dismissed
        self.end_all(request["grace"])
        report(self.line, exit_code=self.exit_code, expired=expired)

    def start(self, request: dict[str, Any], streams: list[int]) -> None:
        if time.monotonic() >= self.term_at:
            raise ValueError("the gateway's lease has run out")

        os.chdir(request["folder"])
        # The search for the program uses this process's PATH, not the command's.
        os.environ["PATH"] = request["environment"].get("PATH", os.defpath)
        for descriptor in (self.line, *streams):
            os.set_inheritable(descriptor, False)

        self.command = os.posix_spawnp(
            request["argv"][0],
            request["argv"],
            request["environment"],
            file_actions=[(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGQUIT, signal.SIGXFSZ),
        )
        close_all(streams)

    def listen(self, until: float) -> list[Any]:
        """Wait for a signal, the gateway or a time, and return the gateway's messages."""
        ready = wait_for(
            [self.signals] if self.dismissed else [self.signals, self.line, *self.gateway], until
        )
        if self.signals in ready and STOP_SIGNALS.intersection(os.read(self.signals, 4096)):
            self.dismissed = True
        if ready.intersection(self.gateway):
            self.dismissed = True
        if self.line not in ready:
            return []

        data = b""
        with suppress(ConnectionError):
            data = os.read(self.line, 1 << 16)
        self.dismissed |= not data
        *messages, self.unread = (self.unread + data).split(b"\n")
        return [json.loads(message) for message in messages]

    def renew(self, renewals: list[Any]) -> None:
        if renewals and renewals[-1] is not None:
            self.term_at, self.kill_at = renewals[-1]

    def any_left(self) -> bool:
        ended, has_children = reap()
        self.exit_code = ended.get(self.command, self.exit_code)
        if ADOPTS_ORPHANS or has_children:
            return has_children

        try:
            os.killpg(self.command, 0)
        except OSError:
            return False
        return True

    def end_all(self, grace: float) -> None:
        if not self.any_left():
            return

        # A stopped process must run again to act on TERM.
        signal_groups(self.groups(), signal.SIGTERM, signal.SIGCONT)
        grace_ends = time.monotonic() + grace
        while self.any_left():
            if time.monotonic() >= min(grace_ends, self.kill_at):
                signal_groups(self.groups(), signal.SIGKILL)
            self.renew(self.listen(time.monotonic() + POLL_INTERVAL))

    def groups(self) -> set[int]:
        return descendant_groups() if ADOPTS_ORPHANS else {self.command}


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends, so that none can leave the tree."""
    if prctl is not None:
        prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendant_groups(spared: Collection[int] = ()) -> set[int]:
    """The process groups below this process. A group's signal also reaches a child that is being forked."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in process_names():
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            # The fields follow the program's name, which may hold any character.
            _state, parent, group = stat.read().rpartition(b")")[2].split()[:3]
            children.setdefault(int(parent), []).append((int(name), int(group)))

    groups = set()
    parents = [os.getpid()]
    while parents:
        for pid, group_id in children.pop(parents.pop(), []):
            if pid not in spared:
                groups.add(group_id)
                parents.append(pid)

    # A process in the middle of its exit shows group 0 or -1, which as targets would mean other processes.
    return {group_id for group_id in groups if group_id > 1 and group_id != os.getpgrp()}


def process_names() -> Iterator[str]:
    """Reading them all is slow on a busy machine, so those that began meanwhile follow, while they last."""
    seen: set[str] = set()
    for _ in range(LISTINGS):
        names = set(os.listdir("/proc"))
        yield from filter(str.isdigit, names - seen)
        seen = names


def signal_groups(groups: set[int], *signals: int) -> None:
    for group in groups:
        for number in signals:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of children that have ended, and whether any child is left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        ended[pid] = os.waitstatus_to_exitcode(status)


def watch_signals(numbers: Collection[int]) -> int:
    """A descriptor that yields a byte for each of these signals."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
    return reader


def watch_process(pid: int) -> list[int]:
    """A descriptor for the gateway's death, if there is one. A host's forks may hold its sockets open."""
    if sys.platform != "linux":
        return []

    # Not `os.pidfd_open`, which the Pythons that are built for old C libraries lack, such as conda's.
    descriptor: int = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (SYS_PIDFD_OPEN, pid, 0)))
    return [descriptor] if descriptor >= 0 else []


def wait_for(descriptors: list[int], until: float) -> set[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    seconds = min(max(until - time.monotonic(), 0), LONGEST_WAIT)
    return {descriptor for descriptor, _ in poller.poll(seconds * 1000)}


def report(line: int, **fields: object) -> None:
    with suppress(ConnectionError):
        os.write(line, json.dumps(fields).encode() + b"\n")


def close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


if __name__ == "__main__":
    main()
