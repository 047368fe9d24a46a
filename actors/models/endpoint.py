"""One streaming HTTP call to a model's server."""

import re
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial as bind
from typing import TYPE_CHECKING, Protocol
from urllib.parse import unquote, urlsplit

import trio

from turnkeep.actors.contracts.model import ANSWER_BEGUN, ModelError
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.models import pace
from turnkeep.actors.models.failures import Disconnected, http_failure, stream_failure
from turnkeep.actors.models.headers import merged, secrets_in
from turnkeep.actors.models.partial_reply import PartialReply, too_large
from turnkeep.actors.models.sse import DONE, Event, EventSplitter, malformed, parse
from turnkeep.storage.descriptors import descriptor_shortage

if TYPE_CHECKING:
    from turnkeep.actors.models.connections import Response, Server

ERROR_SECONDS = 15.0

# Each token comes in an event of a few hundred bytes.
MAX_STREAM_BYTES = 128 * 1024 * 1024
MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024

HEADERS = {
    "content-type": "application/json",
    "accept": "*/*",
    "accept-encoding": "identity",
    "user-agent": "turnkeep",
}
ROUTES = re.compile(r"/(chat/completions|responses)$")

# Not trio's, since several event loops may share a model.
_LOADING = threading.Lock()


class Reader(Protocol):
    """Writes one provider's events into a partial reply."""

    partial: PartialReply

    def read(self, event: Event) -> None: ...


class Endpoint:
    def __init__(
        self, url: str, key: str, idle_timeout: float, headers: Mapping[str, str] | None = None
    ) -> None:
        parts = urlsplit(url)
        password = unquote(parts.password or "")

        self.key = key
        self.host = parts.hostname or ""
        self.has_path = bool(parts.path.strip("/"))
        self._headers = headers or {}
        self.secrets = Secrets([key, password, *secrets_in(self._headers)])
        self._idle_timeout = idle_timeout
        self._server: Server | None = None

        # Errors name the address, so a password travels apart from it.
        self._address = parts.netloc.rpartition("@")[2]
        self._url = parts._replace(netloc=self._address, fragment="")
        self._login = (unquote(parts.username), password) if parts.username else None

    def url_of(self, route: str) -> str:
        """The address of `route`, whether or not the user wrote its `/v1`, or all of it, into the base."""
        path = ROUTES.sub("", self._url.path.rstrip("/").removesuffix(route))
        if route.startswith("/v1/"):
            path = path.removesuffix("/v1")
        return self._url._replace(path=path + route).geturl()

    async def call(self, url: str, headers: Mapping[str, str], body: bytes, reader: Reader) -> None:
        """Feed the response to `reader`. Cancellation closes the connection."""
        try:
            await self._call(url, headers, body, reader)
        except (ModelError, OSError, ImportError):
            if reader.partial.empty and (shortage := descriptor_shortage()):
                raise ModelError(f"The model cannot be called: {shortage}") from None
            raise

    async def _call(self, url: str, headers: Mapping[str, str], body: bytes, reader: Reader) -> None:
        if self._server is None:
            self._server = await trio.to_thread.run_sync(self._load_server)

        partial, headers = reader.partial, merged({**HEADERS, **headers}, self._headers)
        with pace.streaming(partial):
            try:
                async with self._server.post(url, headers, body, bind(pace.pause, partial)) as response:
                    try:
                        await self._receive(response, reader)
                    finally:
                        partial.release_text()
            except Disconnected:
                if not partial.complete:
                    raise

    def _load_server(self) -> "Server":
        """Importing the HTTP library and reading the certificates is too slow for the event loop."""
        from turnkeep.actors.models.connections import Server

        with _LOADING:
            return self._server or Server(self._url.geturl(), self._login, self._idle_timeout)

    async def _receive(self, response: "Response", reader: Reader) -> None:
        chunks = response.chunks
        if not 200 <= response.status < 300:
            body = parse(await _error_body(chunks))
            raise http_failure(response.status, response.headers, body, self.secrets)

        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == "text/html":
            raise ModelError(f"{self._address} sent a web page, not a reply. Check base_url.", "refused")

        if media_type == "application/json":
            await self._receive_whole(chunks, reader)
        else:
            await self._receive_events(chunks, reader)

    async def _receive_whole(self, chunks: AsyncIterator[bytes], reader: Reader) -> None:
        """For a server that was asked to stream, and did not."""
        body = bytearray()
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large(f"{MAX_BODY_BYTES:,} bytes")

        self._dispatch([bytes(body)], reader)

    async def _receive_events(self, chunks: AsyncIterator[bytes], reader: Reader) -> None:
        splitter = EventSplitter()
        received = since_event = 0
        begun = ANSWER_BEGUN.get()

        async for chunk in chunks:
            received += len(chunk)
            since_event += len(chunk)
            if received > MAX_STREAM_BYTES:
                raise too_large(f"{MAX_STREAM_BYTES:,} bytes")
            if since_event > MAX_BODY_BYTES:
                raise too_large(f"{MAX_BODY_BYTES:,} bytes in one event")

            if events := splitter.feed(chunk):
                since_event = 0
                self._dispatch(events, reader)
                # A server may acknowledge a call that it has only queued.
                if not reader.partial.empty:
                    begun()
            if reader.partial.closed:
                return

        # What is left is either a last event without its blank line, or half of one.
        self._dispatch([data for data in splitter.feed(b"\r\r") if isinstance(parse(data), dict)], reader)

    def _dispatch(self, events: list[bytes], reader: Reader) -> None:
        for data in events:
            if reader.partial.closed:
                return

            event = DONE if data == b"[DONE]" else parse(data)
            if not isinstance(event, dict):
                raise malformed("an event is not a JSON object")
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise stream_failure(event, self.secrets, at_start=reader.partial.empty)
            reader.read(event)


async def _error_body(chunks: AsyncIterator[bytes]) -> bytes:
    """As much as arrives, because the status must be reported even if the rest is lost."""
    from turnkeep.actors.models.connections import FAILURES

    body = bytearray()
    with suppress(*FAILURES), trio.move_on_after(ERROR_SECONDS):
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                break
    return bytes(body[:MAX_ERROR_BYTES])
