"""Group commit: commits that arrive while the connections are busy share the next statement."""

import json
from collections.abc import Sequence
from copy import copy
from typing import Any

import trio
from attrs import Factory, define

from turnkeep.storage.contract import ANSWER_SECONDS, Commit, StoreError, StoreUnavailable
from turnkeep.storage.formats import FORMAT_VERSION
from turnkeep.storage.keys import encode
from turnkeep.storage.postgres.pool import Pool
from turnkeep.storage.postgres.schema import row_terms
from turnkeep.storage.postgres.server import Connection, Server
from turnkeep.storage.refusals import is_repeat

CONNECTIONS = 2

# A group closes at either size, which bounds its reply and how long its sessions are locked.
MAX_GROUP_COMMITS = 128
MAX_GROUP_CHARACTERS = 1_000_000

Found = tuple[int | None, int]
"""The owning epoch, and the revision, that a commit found."""


@define
class _Group:
    outcome: list[Found] | StoreError
    commits: list[Commit] = Factory(list)
    characters: int = 0
    done: trio.Event = Factory(trio.Event)


class Committer:
    """The task that opens a group also sends it, so no background task is needed."""

    def __init__(self, server: Server) -> None:
        self.pool = Pool(server, CONNECTIONS)
        self._server = server
        self._senders = trio.Semaphore(CONNECTIONS)
        self._open: _Group | None = None

    async def commit(self, commit: Commit) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        group, index = self._join(commit)
        if index == 0:
            await self._send(group)
        else:
            await group.done.wait()

        if isinstance(group.outcome, list):
            epoch, revision = group.outcome[index]
        elif isinstance(group.outcome, StoreUnavailable) or len(group.commits) == 1:
            raise copy(group.outcome)
        else:
            # One faulty commit must not fail its neighbours.
            [(epoch, revision)] = await self._write([commit])

        is_repeat(commit, epoch=epoch, revision=revision)

    def _join(self, commit: Commit) -> tuple[_Group, int]:
        group = self._open
        if not group or len(group.commits) >= MAX_GROUP_COMMITS or group.characters >= MAX_GROUP_CHARACTERS:
            # This outcome stands if the sender is cancelled.
            group = self._open = _Group(self._server.unavailable("it was cancelled.", may_have_landed=True))

        group.commits.append(commit)
        group.characters += len(commit.state) + sum(len(row.body) for row in commit.rows)
        return group, len(group.commits) - 1

    async def _send(self, group: _Group) -> None:
        try:
            async with self._senders:
                self._close(group)
                group.outcome = await self._write(group.commits)
        except StoreError as error:
            group.outcome = error
        finally:
            self._close(group)
            group.done.set()

    def _close(self, group: _Group) -> None:
        if self._open is group:
            self._open = None

    async def _write(self, commits: Sequence[Commit]) -> list[Found]:
        return await self.pool.run(lambda connection: _execute(connection, commits), writing=True)


def _execute(connection: Connection, commits: Sequence[Commit]) -> list[Found]:
    # Every group locks its sessions in the same order, so no two can deadlock.
    order = sorted(range(len(commits)), key=lambda index: commits[index].key)
    document = json.dumps([_as_json(commits[index]) for index in order], separators=(",", ":"))
    results = connection.execute("SELECT * FROM turnkeep.commit(%s, %s)", (document, FORMAT_VERSION))
    found = dict(zip(order, results, strict=True))
    return [found[index] for index in range(len(commits))]


def _as_json(commit: Commit) -> dict[str, Any]:
    """Times go as text, because JSON has no infinity."""
    change: dict[str, Any] = {
        "key": encode(commit.key).hex(),
        "epoch": commit.epoch,
        "revision": commit.revision,
        "at": str(commit.at),
        "state": commit.state,
        "wake_at": None if commit.wake_at is None else str(commit.wake_at),
        "listed": commit.listed,
        "rows": [
            {
                "seq": row.seq,
                "generation": row.generation,
                "at": str(row.at),
                "kind": row.kind,
                "body": row.body,
                "terms": row_terms(row.kind, row.body),
            }
            for row in commit.rows
        ],
    }
    if commit.erase_through:
        change["erase_through"] = commit.erase_through
    if commit.forget_before is not None:
        change["forget_before"] = str(commit.forget_before)
    if commit.marks:
        change["marks"] = {encode(name).hex(): value for name, value in commit.marks.items()}
    if commit.answers:
        change.update(
            answers=dict(commit.answers), answered=max(commit.answers), answer_seconds=ANSWER_SECONDS
        )

    return change
