"""Carries one request of a connection to the HTTP routes as ASGI messages, and its response back."""

from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import h11
import trio

from turnkeep.channels.control.pipe import BROKEN, SLICE_BYTES
from turnkeep.channels.control.server.http import HEAD_BYTES, Head
from turnkeep.channels.http.exchange import Receive, Scope, Send

App = Callable[[Scope, Receive, Send], Awaitable[None]]


async def run_app(
    app: App, stream: trio.abc.Stream, head: Head, headers: list[tuple[str, str]]
) -> bytes | None:
    """Returns what has come of the next request, or None if the connection cannot take another."""
    cycle = _Cycle(stream, head, headers)
    await app(cycle.scope, cycle.receive, cycle.send)
    return cycle.leftover()


class _Cycle:
    def __init__(self, stream: trio.abc.Stream, head: Head, headers: list[tuple[str, str]]) -> None:
        self._stream = stream
        self._headers = headers
        self._is_head = head.method == "HEAD"
        self._is_broken = False
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
        self._http.receive_data(head.raw)

        request = self._http.next_event()
        assert isinstance(request, h11.Request)
        self.scope: Scope = {
            "type": "http",
            "method": head.method,
            "path": unquote(head.path),
            "query_string": request.target.partition(b"?")[2],
            "headers": list(request.headers),
        }

    async def receive(self) -> MutableMapping[str, Any]:
        try:
            if self._http.they_are_waiting_for_100_continue:
                go_on = h11.InformationalResponse(status_code=100, headers=[], reason="Continue")
                await self._stream.send_all(self._http.send(go_on))

            while self._http.their_state is h11.SEND_BODY:
                await trio.lowlevel.checkpoint()
                event = self._http.next_event()
                if event is h11.NEED_DATA:
                    await self._read()
                elif isinstance(event, h11.Data):
                    return {"type": "http.request", "body": event.data, "more_body": True}
                else:
                    return {"type": "http.request"}

            # Only a read shows that the client has hung up. What it sends instead is its next request.
            while await self._read():
                if len(self._http.trailing_data[0]) > HEAD_BYTES:
                    await trio.sleep_forever()
        except (*BROKEN, h11.RemoteProtocolError):
            pass
        return {"type": "http.disconnect"}

    async def send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            headers = [*message["headers"], *self._headers]
            if not self._skip_to_end_of_request():
                headers.append(("Connection", "close"))
            status = HTTPStatus(message["status"])
            data = self._http.send(h11.Response(status_code=status, headers=headers, reason=status.phrase))
        else:
            has_body = message["body"] and not self._is_head
            data = self._http.send(h11.Data(data=message["body"])) if has_body else b""
            if not message["more_body"]:
                data += self._http.send(h11.EndOfMessage())

        self._is_broken = True
        try:
            await self._stream.send_all(data)
        except BROKEN:
            raise ConnectionError from None
        self._is_broken = False

    def leftover(self) -> bytes | None:
        is_done = self._http.our_state is self._http.their_state is h11.DONE and not self._is_broken
        return self._http.trailing_data[0] if is_done else None

    async def _read(self) -> bool:
        data = await self._stream.receive_some(SLICE_BYTES)
        self._http.receive_data(bytes(data))
        return bool(data)

    def _skip_to_end_of_request(self) -> bool:
        """Whether all of it has come. The rest of a body that the app did not want is not waited for."""
        try:
            while self._http.their_state is h11.SEND_BODY:
                if self._http.next_event() is h11.NEED_DATA:
                    return False
        except h11.RemoteProtocolError:
            return False
        return True
