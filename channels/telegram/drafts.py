"""The message that shows one of the model's messages while it is written.

A draft is outside the outbox, so these rules keep it from breaking what the outbox promises:

- It always says that it is unfinished. One that a crash leaves behind cannot pass for a reply.
- It starts only while the outbox is empty, and makes way for any other reply. So it overtakes none.
- Only the process that sent it edits it. Any other deletes it, so no late edit can overwrite a reply.
- A reply claims it in the store before taking its place. From then on only that reply may delete it.
"""

from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

import trio
from attrs import define, evolve

from turnkeep.actors.api.session import Session
from turnkeep.actors.contracts.messages import Entry, Message
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.replies import Reply
from turnkeep.actors.contracts.streams import Delta
from turnkeep.channels.telegram import limits
from turnkeep.channels.telegram.api import Rejected, TelegramError
from turnkeep.channels.telegram.chats import Chats
from turnkeep.channels.telegram.entities import Part, render
from turnkeep.channels.telegram.places import Place
from turnkeep.storage.contract import StoreError

UNFINISHED = "\n\n[still writing…]"
NOTE = "telegram.draft"
"""The owner, chat and message id of the session's latest draft. The owner is a reply, a turn or `NOBODY`."""
NOBODY = "-"


@define
class Writing:
    """The start of what the model is writing now."""

    seq: int
    """The latest entry that has been followed."""
    turn: str = ""
    text: str = ""
    after: int = 0
    """The `seq` of the model's previous message, which tells this one from the others of its turn."""
    said: str = ""
    """What it last wrote beside tool calls in this run. An answer that only repeats that is not sent."""

    def follow(self, event: object) -> None:
        if isinstance(event, Delta):
            kept = "" if event.replace or event.turn != self.turn else self.text
            self.turn, self.text = event.turn, (kept + event.text)[: limits.DRAFT_CHARACTERS]
        if isinstance(event, Entry):
            self.seq = event.seq
        if isinstance(event, Message) and (event.role == "assistant" or (event.settles and event.run)):
            self.text, self.after = "", event.seq
            self.said = "" if event.settles else event.text.strip() or self.said


@define
class LiveMessage:
    turn: str
    after: int
    place: Place
    shown: Part
    editable: bool = True
    """False once an edit may still be on its way."""


class Drafts:
    def __init__(self, chats: Chats, timing: limits.Timing) -> None:
        self._chats = chats
        self._timing = timing
        self._own: dict[str, LiveMessage] = {}
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._given_up: dict[str, str] = {}
        """For a session, the turn that gets no new draft, because one may be in the chat already."""

    def lock(self, key: str) -> trio.Lock:
        """While it is held, nothing else touches the session's draft."""
        return self._locks.setdefault(key, trio.Lock())

    async def show(self, session: Session, writing: Writing, places: Mapping[str, Place]) -> None:
        """Bring the draft up to date, if that is possible now. `places` has the turns that may get one."""
        if not self._chats.can_edit:
            return

        async with self.lock(session.key):
            # Text that lags behind the store may be that of a message which has been delivered.
            status = await session.status()
            if status.outbox or status.seq > writing.seq:
                return

            now, draft = evolve(writing), self._own.get(session.key)
            if draft and (draft.turn, draft.after) != (now.turn, now.after):
                await self._discard(session.key, session)

            place = places.get(now.turn)
            if place and self._chats.has_room(place.chat) and not now.said.startswith(now.text.strip()):
                with trio.move_on_after(self._timing.courtesy), suppress(TelegramError):
                    await self._update(session, now, place)

    async def end(self, session: Session) -> None:
        """For when all replies are out. A draft is still here if its reply was silent, or went elsewhere."""
        async with self.lock(session.key):
            self._given_up.pop(session.key, None)
            await self._discard(session.key, session)

    async def turn_into(self, reply: Reply, part: Part, session: Session | None) -> bool:
        """Make the draft the reply's first part, or else clear it away. Call this with the `lock` held."""
        key = reply.session_key
        draft = self._own.get(key)
        if draft and draft.editable and session and _was_streamed(reply, draft):
            claimed = await _write_note(session, reply.id, draft.place)
            if claimed and await self._edit(draft, part):
                del self._own[key]
                return True

        await self._discard(key, session, owners=(reply.id, *reply.turn_ids))
        return False

    async def _update(self, session: Session, writing: Writing, place: Place) -> None:
        parts = await render(writing.text)
        if not parts:
            return

        part, draft = parts[0].between(after=UNFINISHED), self._own.get(session.key)
        if draft and draft.shown != part:
            await self._edit(draft, part)
        elif not draft and self._given_up.get(session.key) != writing.turn:
            await self._start(session, writing, place, part)

    async def _start(self, session: Session, writing: Writing, place: Place, part: Part) -> None:
        # The note holds one draft, and that of an earlier process stays until a reply clears it away.
        if await _noted(session, owners=(writing.turn,)):
            return

        self._given_up[session.key] = writing.turn
        sent = await self._chats.send(place, part)
        if sent is None:
            return

        self._own[session.key] = LiveMessage(writing.turn, writing.after, sent, part)
        del self._given_up[session.key]
        await _write_note(session, NOBODY, sent)

    async def _edit(self, draft: LiveMessage, part: Part) -> bool:
        editable, draft.editable = draft.editable, False
        try:
            edited = await self._chats.edit(draft.place, part)
        except Rejected:
            draft.editable = editable
            raise

        draft.shown, draft.editable = part, editable
        return edited

    async def _discard(self, key: str, session: Session | None, owners: tuple[str, ...] = ()) -> None:
        """Delete this process's draft, or else the one that another has left."""
        noted = await _noted(session, owners) if session else None
        draft = self._own.pop(key, None)
        if place := draft.place if draft else noted:
            await self._chats.delete(place)
        if session and noted:
            with suppress(Refused):
                await session.set_note(NOTE, "")


def _was_streamed(reply: Reply, draft: LiveMessage) -> bool:
    if reply.turn_ids:
        return draft.turn in reply.turn_ids

    # Of the replies that settle no turn, a job's result answers no message, and an approval has an id.
    place = Place.of_route(reply.route)
    return place.chat == draft.place.chat and place.message is not None and not reply.approval_id


async def _noted(session: Session, owners: tuple[str, ...]) -> Place | None:
    """Where the latest draft is, if it belongs to nobody or to one of `owners`."""
    with suppress(Refused, StoreError, ValueError):
        owner, chat, message = (await session.get_note(NOTE)).split()
        if owner in (NOBODY, *owners):
            return Place(int(chat), message=int(message))
    return None


async def _write_note(session: Session, owner: str, place: Place) -> bool:
    try:
        await session.set_note(NOTE, f"{owner} {place.chat} {place.message}")
    except Refused:
        return False
    return True
