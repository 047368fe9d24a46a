"""What a terminal chat needs from a session, whether that lives in this process or in a gateway."""

from collections.abc import Callable
from typing import Protocol

from turnkeep.actors.api.session import Session
from turnkeep.actors.api.watcher import Event


class ChatBackend(Protocol):
    @property
    def session(self) -> Session:
        """For reading."""

    async def send(self, text: str, id: str) -> None:
        """Return once the message is stored, or raise `Refused`."""

    async def follow(self, after: int, receive: Callable[[Event], None]) -> None:
        """Pass on each entry past a `seq`, once and in order, and streamed text, until cancelled."""


class LocalBackend:
    def __init__(self, session: Session) -> None:
        self.session = session

    async def send(self, text: str, id: str) -> None:
        await self.session.send(text, id=id)

    async def follow(self, after: int, receive: Callable[[Event], None]) -> None:
        async with self.session.watch(after=after) as events:
            async for event in events:
                receive(event)
