"""The drill's end of the control channel.

It speaks the documented protocol and shares no code with the gateway or with `turnkeep.client`, so that no
fault of theirs can hide behind itself.
"""

import itertools
import json
import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import trio
from attrs import frozen
from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection, open_websocket_url
from wsproto.utilities import LocalProtocolError

from turnkeep.actors.kernel.nurseries import background

RETRY_SECONDS = 0.02
ANSWER_SECONDS = 3.0
"""After this long a request is sent again, perhaps to another gateway: this one may be frozen."""

GIVE_UP_SECONDS = 120.0

Json = dict[str, Any]


class Rejected(Exception):
    """A request was refused for good, or no gateway answered it."""


@frozen
class Said:
    """A message of history."""

    role: str
    text: str
    label: str
    turn: str
    settles: Sequence[str]


class Caller:
    """Repeats each request, on any gateway that is up, until it has an answer."""

    def __init__(self, nursery: trio.Nursery, token: str, urls: Callable[[], Sequence[str]]) -> None:
        self._nursery = nursery
        self._token = token
        self._urls = urls
        self._lines: dict[str, _Line] = {}

    async def ask(self, method: str, *, via: str = "", **params: object) -> Json:
        give_up_at = trio.current_time() + GIVE_UP_SECONDS
        while trio.current_time() < give_up_at:
            urls = [via] if via else self._urls()
            response = await self._line_to(random.choice(urls)).ask(method, params) if urls else None

            if response and response["ok"]:
                return dict(response["payload"])
            if response and not response["error"]["retryable"]:
                raise Rejected(f"{method} was refused: {response['error']['message']}")
            await trio.sleep(RETRY_SECONDS)

        raise Rejected(f"{method} got no answer in {GIVE_UP_SECONDS:g} s.")

    async def send(self, key: str, id: str, text: str, *, via: str = "") -> Json:
        return await self.ask("chat.send", via=via, sessionKey=key, idempotencyKey=id, message=text)

    async def wait(self, key: str, id: str, *, via: str = "") -> tuple[str, str]:
        outcome = await self.ask("turns.wait", via=via, sessionKey=key, turnId=id)
        return outcome["status"], outcome["text"]

    async def say(self, key: str, id: str, text: str) -> tuple[str, str]:
        await self.send(key, id, text)
        return await self.wait(key, id)

    async def history(self, key: str) -> list[Said]:
        messages: list[Json] = []
        page: Json = {"hasMore": True}
        while page["hasMore"]:
            before = {"before": messages[0]["seq"]} if messages else {}
            page = await self.ask("chat.history", sessionKey=key, limit=1_000, **before)
            messages[:0] = page["messages"]

        return [
            Said(m["role"], m["text"], m.get("label", ""), m.get("turnId", ""), m.get("settles", ()))
            for m in messages
        ]

    def _line_to(self, url: str) -> "_Line":
        if url not in self._lines:
            self._lines[url] = _Line()
            self._nursery.start_soon(self._keep, url)
        return self._lines[url]

    async def _keep(self, url: str) -> None:
        line = self._lines[url]
        try:
            # If a gateway dies, the library waits out an upgrade, and raises on a ping that it reads late.
            with suppress(ConnectionClosed, HandshakeError, LocalProtocolError, OSError):
                async with open_websocket_url(
                    url, max_message_size=2**26, connect_timeout=ANSWER_SECONDS
                ) as socket:
                    await line.run(socket, self._token)
        finally:
            del self._lines[url]
            line.end()


class _Line:
    """One connection. A task of its own writes, because a send that is cancelled would corrupt it."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._waiting: dict[str, trio.MemorySendChannel[Json | None]] = {}
        self._outbox, self._to_write = trio.open_memory_channel[str](math.inf)

    async def ask(self, method: str, params: Json) -> Json | None:
        """The response, or None if there was none in time."""
        id = str(next(self._ids))
        self._waiting[id], response = trio.open_memory_channel[Json | None](2)
        self._outbox.send_nowait(_request(id, method, params))
        try:
            with trio.move_on_after(ANSWER_SECONDS):
                return await response.receive()
            return None
        finally:
            del self._waiting[id]

    async def run(self, socket: WebSocketConnection, token: str) -> None:
        await socket.get_message()
        await socket.send_message(_request("hello", "connect", {"auth": {"token": token}}))
        await socket.get_message()

        async with background() as nursery:
            nursery.start_soon(self._write, socket)
            while True:
                frame = json.loads(await socket.get_message())
                if frame["type"] == "res" and frame["id"] in self._waiting:
                    self._waiting[frame["id"]].send_nowait(frame)

    def end(self) -> None:
        for waiter in self._waiting.values():
            waiter.send_nowait(None)

    async def _write(self, socket: WebSocketConnection) -> None:
        with suppress(ConnectionClosed):
            async for text in self._to_write:
                await socket.send_message(text)


def _request(id: str, method: str, params: Json) -> str:
    return json.dumps({"type": "req", "id": id, "method": method, "params": params})
