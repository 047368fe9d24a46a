"""The client's subscription to one session, which outlives its connections."""

import trio

from turnkeep.actors.contracts.refusal import Refused
from turnkeep.channels.control.client.caller import Backoff
from turnkeep.channels.control.client.connection import (
    Address,
    ClientConnection,
    Lost,
    event_of,
    open_connection,
)
from turnkeep.channels.control.protocol.events import Chat, SessionEntry, ToolOutput
from turnkeep.channels.control.protocol.methods import SessionsSubscribe
from turnkeep.channels.control.protocol.records import Message

Followed = SessionEntry | Chat | ToolOutput


class Follower:
    """It has a connection of its own, so a slow reader holds up no request."""

    def __init__(self, address: Address, key: str, after: int | None, patience: float) -> None:
        self.cursor = after or 0
        """That of the last `SessionEntry` given out."""
        self._address = address
        self._key = key
        self._after = after
        self._backoff = Backoff(patience)
        self._failure: Refused | None = None
        self._sending, self._receiving = trio.open_memory_channel[Followed](0)

    def __aiter__(self) -> "Follower":
        return self

    async def __anext__(self) -> Followed:
        """Raises `Refused` if the gateway stays away. Cancelling this loses nothing."""
        try:
            event = await self._receiving.receive()
        except trio.EndOfChannel:
            raise self._failure or StopAsyncIteration from None

        if isinstance(event, SessionEntry):
            self.cursor = event.cursor
        return event

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Keep the subscription alive. `Session.watch` runs this for you."""
        started = False
        with self._sending:
            while self._failure is None:
                try:
                    async with open_connection(self._address) as connection:
                        subscribe = SessionsSubscribe(key=self._key, after=self._after)
                        self._after = (await connection.ask(subscribe)).cursor
                        self._backoff.renew()
                        if not started:
                            started, self.cursor = True, self._after
                            task_status.started()
                        await self._pass_on(connection)
                except (Lost, Refused) as error:
                    refusal = self._address.refusal(error)
                    if not (refusal.retryable and await self._backoff.pause()):
                        self._failure = refusal

        if not started:
            raise self._failure

    async def _pass_on(self, connection: ClientConnection) -> None:
        while True:
            group = [await _next(connection)]
            first = group[0]
            if isinstance(first, SessionEntry):
                # An entry and the endings of its turns count together, so a disconnect loses neither.
                settled = first.entry.settles if isinstance(first.entry, Message) else []
                group += [await _next(connection) for _ in settled]
                self._after = first.cursor

            for event in group:
                await self._sending.send(event)


async def _next(connection: ClientConnection) -> Followed:
    while not isinstance(event := event_of(await connection.receive()), Followed):
        pass
    return event
