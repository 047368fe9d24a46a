"""The timeline, sorted by session."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from turnkeep.actors.contracts.agent import ResolvedAgent
from turnkeep.actors.contracts.entries import Noted, Queued
from turnkeep.actors.contracts.messages import Entry, Message
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.harness.events import Claimed, Event, Requested, Stored, ToolRun
from turnkeep.actors.harness.timeline import AnyEvent
from turnkeep.actors.session.history_edits import Append
from turnkeep.actors.session.intake import Send
from turnkeep.storage.contract import Row

AnyEntry = TypeVar("AnyEntry", bound=Entry)


class Said(NamedTuple):
    message: Message
    stored: Stored


class Evidence:
    """What was seen of one session."""

    def __init__(self, key: str, events: Iterable[Event], channels: set[str], secrets: Secrets) -> None:
        self.key = key
        self.channels = channels
        self.secrets = secrets
        self.rows: list[Row] = []
        """What the store holds in the end."""
        self._events: dict[type[Event], list[Event]] = defaultdict(list)
        for event in events:
            self._events[type(event)].append(event)

    def of(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        return cast(list[AnyEvent], self._events[kind])

    @cached_property
    def entries(self) -> list[tuple[Entry, Stored]]:
        return [(entry, stored) for stored in self.of(Stored) for entry in stored.entries]

    @cached_property
    def said(self) -> list[Said]:
        """The messages of history that were said here, and not brought by an import or a fork."""
        return [
            Said(entry, stored)
            for entry, stored in self.entries
            if isinstance(entry, Message) and not self.is_imported(entry)
        ]

    @cached_property
    def arrivals(self) -> dict[str, Said]:
        """For each turn, where its message was first stored: in the queue or in history."""
        found: dict[str, Said] = {}
        for entry, stored in self.entries:
            message = entry.message if isinstance(entry, Queued) else entry
            if isinstance(message, Message) and opens_turn(message) and not self.is_imported(message):
                found.setdefault(message.turn, Said(message, stored))
        return found

    @cached_property
    def sends(self) -> dict[str, list[Send]]:
        found = defaultdict(list)
        for event in self.of(Requested):
            if isinstance(event.keyed.request, Send):
                found[event.keyed.id].append(event.keyed.request)
        return dict(found)

    def entries_of(self, kind: type[AnyEntry]) -> list[AnyEntry]:
        return [entry for entry, _ in self.entries if isinstance(entry, kind)]

    def noted(self, event: str) -> list[Noted]:
        return [entry for entry in self.entries_of(Noted) if entry.event == event]

    def run_of_call(self, call_id: str) -> Message | None:
        """The last message of any run that was stored before a tool call first started."""
        return next((self.run_at(work) for work in self.of(ToolRun) if work.call_id == call_id), None)

    def is_imported(self, message: Message) -> bool:
        return message.imported is not None or bool(self._copied and _likeness(message) in self._copied)

    def claim_at(self, event: Event) -> Claimed:
        """The latest claim before an event."""
        claims = self.of(Claimed)
        return claims[max(bisect_left(claims, event.number, key=_number) - 1, 0)]

    def agent_at(self, event: Event) -> ResolvedAgent:
        return self.claim_at(event).agent

    def claims_between(self, first: Event, last: Event | None = None) -> int:
        claims = self.of(Claimed)
        end = bisect_left(claims, last.number, key=_number) if last else len(claims)
        return end - bisect_left(claims, first.number, key=_number)

    def run_at(self, event: Event) -> Message | None:
        """The last message of any run that was stored before an event."""
        index = bisect_left(self._of_runs, event.number, key=lambda said: said.stored.number)
        return self._of_runs[index - 1].message if index else None

    @cached_property
    def _of_runs(self) -> list[Said]:
        return [said for said in self.said if said.message.run]

    @cached_property
    def _copied(self) -> set[object]:
        requests = [event.keyed.request for event in self.of(Requested)]
        entries = [entry for request in requests if isinstance(request, Append) for entry in request.entries]
        return {_likeness(entry) for entry in entries if isinstance(entry, Message)}


def opens_turn(message: Message) -> bool:
    return bool(message.turn) and (message.role == "user" or message.label in ("job", "schedule"))


def _likeness(message: Message) -> object:
    return message.role, message.turn, message.at, message.content


def _number(event: Event) -> int:
    return event.number
