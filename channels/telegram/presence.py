"""Shows that a session is at work: the typing indicator, then a draft."""

import math
from contextlib import suppress

import trio
from attrs import Factory, define, evolve

from turnkeep.actors.api.core import core_of
from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.api.session import Session
from turnkeep.actors.api.watcher import watch
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.replies import Route
from turnkeep.channels.telegram import limits, log
from turnkeep.channels.telegram.chats import Chats
from turnkeep.channels.telegram.drafts import Drafts, Writing
from turnkeep.channels.telegram.places import Place
from turnkeep.channels.telegram.updates import Bot
from turnkeep.storage.contract import StoreError


@define
class Presence:
    runtime: Runtime
    bot: Bot
    chats: Chats
    drafts: Drafts
    timing: limits.Timing
    stream: bool
    nursery: trio.Nursery
    _followed: dict[str, bool] = Factory(dict)
    """For each session that has a task here, whether a message came since that task last looked."""

    def follow(self, key: str) -> None:
        """Until the session has answered all of this bot's turns."""
        if key not in self._followed:
            self.nursery.start_soon(self._attend, self.runtime.session(key))
        self._followed[key] = True

    async def resume(self, prefix: str) -> None:
        """Follow the turns that an earlier poller took in."""
        after = None
        with suppress(StoreError):
            while page := await self.runtime.sessions(prefix=prefix, after=after, active=True):
                after = page[-1].key
                for status in page:
                    if status.turns:
                        self.follow(status.key)

    async def _attend(self, session: Session) -> None:
        try:
            while self._followed[session.key]:
                self._followed[session.key] = False
                await self._watch(session)
        except* (Refused, StoreError):
            log.debug("No typing indicator or draft in session %r: the store is unavailable.", session.key)
        finally:
            del self._followed[session.key]

    async def _watch(self, session: Session) -> None:
        async with (
            watch(core_of(session), session.key, None, wants=lambda stub: False) as events,
            trio.open_nursery() as nursery,
        ):
            writing = Writing(events.cursor)

            async def read() -> None:
                async for event in events:
                    writing.follow(event)

            if self.stream:
                nursery.start_soon(read)
            await self._show(session, writing)
            nursery.cancel_scope.cancel()

        await self.drafts.end(session)

    async def _show(self, session: Session, writing: Writing) -> None:
        typed_at = -math.inf
        while True:
            status = await session.status()
            turns = {turn.id: reply_to for turn in status.turns if (reply_to := self.bot.reply_to(turn.id))}
            if not turns and not status.outbox:
                return

            route = status.route
            is_held = status.approvals or status.paused or any(not wait.background for wait in status.waits)
            if turns and route and route.channel == self.bot.channel and not is_held:
                places = {turn: _place(route, reply_to) for turn, reply_to in turns.items()}
                if self.stream:
                    await self.drafts.show(session, writing, places)
                if trio.current_time() - typed_at >= self.timing.typing:
                    typed_at = trio.current_time()
                    await self.chats.show_typing(places.get(writing.turn) or next(iter(places.values())))

            await trio.sleep(self.timing.draft)


def _place(route: Route, reply_to: str) -> Place:
    return Place.of_route(evolve(route, reply_to=reply_to))
