"""The working copy that rules change. It is thrown away if a rule raises, so a step is all or nothing."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from attrs import Factory, define, evolve

from turnkeep.actors.agent import Agent
from turnkeep.actors.conversation import Block, Entry, Message, Role, Text
from turnkeep.actors.models.contract import Model
from turnkeep.actors.session.codec import dumps
from turnkeep.actors.session.entries import Noted, NoteEvent, Queued
from turnkeep.actors.session.state import Fields, OpenTurn, State

AnyEntry = TypeVar("AnyEntry", bound=Entry)


@define
class Facts:
    """What the rules may know beyond the state. None stands for what the store does not have."""

    key: str
    agent: Agent
    rest_left: Callable[[Model], float] = lambda model: 0.0
    """For how many more seconds a model that keeps failing is left alone."""
    marks: dict[str, str | None] = Factory(dict)
    entries: dict[int, Entry | None] = Factory(dict)


class Lookup(Exception):
    """A rule needs a mark (by name) or an entry (by number). Add it to the facts, and step again."""

    def __init__(self, wanted: str | int) -> None:
        self.wanted = wanted


class Draft(Fields):
    """Its dict holds a state's fields and nothing else. What belongs to one step is in slots."""

    __slots__ = ("arrived", "entries", "erase_through", "facts", "forget_before", "marks", "now", "settings")

    def __init__(self, state: State, now: float, facts: Facts) -> None:
        self.__dict__ = vars(state).copy()
        self.now = now
        self.facts = facts
        self.settings = facts.agent.settings

        self.entries: list[Entry] = []
        self.marks: dict[str, str] = {}
        self.erase_through = 0
        self.forget_before: float | None = None
        self.arrived: dict[str, Message] = {}
        """The messages of the turns that were accepted in this step."""

    def append(self, entry: AnyEntry) -> AnyEntry:
        self.seq += 1
        if (entry.seq, entry.generation) != (self.seq, self.generation) or not entry.at:
            entry = evolve(entry, seq=self.seq, generation=self.generation, at=entry.at or self.now)
        self.entries.append(entry)
        return entry

    def say(self, role: Role, content: str | tuple[Block, ...], **fields: Any) -> Message:
        self.seq += 1
        blocks = (Text(content),) if isinstance(content, str) else content
        message = Message(role, blocks, seq=self.seq, generation=self.generation, at=self.now, **fields)
        self.entries.append(message)
        return message

    def note(self, event: NoteEvent, text: str, *, started: float = 0.0, model: str = "") -> None:
        """Record something about the present run, if there is one."""
        turn, run = (self.run.turns[0].id, self.run.id) if self.run else ("", "")
        self.append(Noted(event, text, turn, run, started, model))

    def new_ticket(self) -> int:
        self.tickets += 1
        return self.tickets

    def new_id(self) -> str:
        return derive_id(self.facts.key, self.new_ticket(), self.now)

    def remember(self, name: str, value: object) -> None:
        self.marks[name] = dumps(value)

    def recall(self, name: str) -> Any:
        if name not in self.marks and name not in self.facts.marks:
            raise Lookup(name)

        stored = self.marks.get(name) or self.facts.marks[name]
        return None if stored is None else json.loads(stored)

    def message_at(self, seq: int) -> Message | None:
        """The message that an entry is or holds, unless it has been erased."""
        from_end = self.seq - seq + 1
        if from_end <= len(self.entries):
            entry: Entry | None = self.entries[-from_end]
        elif seq in self.facts.entries:
            entry = self.facts.entries[seq]
        else:
            raise Lookup(seq)

        if isinstance(entry, Queued):
            return entry.message
        return entry if isinstance(entry, Message) else None

    def message_of(self, turn: OpenTurn) -> Message:
        message = self.message_at(turn.seq) if turn.seq else self.arrived[turn.id]
        assert message is not None, "the message of an open turn is never erased"
        return message


def derive_id(*parts: object) -> str:
    """An id that looks random, and is the same whenever the parts are."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


Record = TypeVar("Record")


def replaced(records: tuple[Record, ...], old: Record, new: Record) -> tuple[Record, ...]:
    return tuple([new if record is old else record for record in records])


def without(records: tuple[Record, ...], old: Record) -> tuple[Record, ...]:
    return tuple([record for record in records if record is not old])
