"""One streaming HTTP call to a model's server."""

import os
import re
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Protocol
from urllib.parse import unquote, urlsplit

import trio

from turnkeep.actors.contracts.model import ModelError
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.models.failures import http_failure, stream_failure
from turnkeep.actors.models.headers import merged, secrets_in
from turnkeep.actors.models.partial_reply import PartialReply, too_large
from turnkeep.actors.models.sse import DONE, Event, EventSplitter, malformed, parse
from turnkeep.storage.descriptors import descriptor_shortage

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 15.0

# Each token comes in an event of a few hundred bytes.
MAX_STREAM_BYTES = 128 * 1024 * 1024
MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024

HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "turnkeep"}
ROUTES = re.compile(r"/(chat/completions|responses)$")
LOOPBACK = ("localhost", "127.0.0.1", "::1")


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
        self._tls: ssl.SSLContext | None = None
        self._loading = trio.Lock()

        # httpx2 logs each address, so a password travels apart from it.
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
        client = await self._client()
        headers = merged({**HEADERS, **headers}, self._headers)

        import httpx2

        try:
            async with (
                client,
                client.stream("POST", url, headers=headers, content=body) as response,
                _chunks_of(response) as chunks,
            ):
                await self._receive(response, chunks, reader)
        except (httpx2.HTTPError, httpx2.InvalidURL, ssl.SSLError) as error:
            if not reader.partial.complete:
                raise self._unreachable(error) from None

    async def _client(self) -> "httpx2.AsyncClient":
        """One for each call.

        In a shared pool, a cancelled handshake leaks a slot, and llama.cpp closes connections that it
        offered to keep.
        """
        if self._tls is None:
            async with self._loading:
                certificates = os.environ.get("SSL_CERT_FILE")
                self._tls = self._tls or await trio.to_thread.run_sync(_load_client, certificates)

        import httpx2

        try:
            return httpx2.AsyncClient(
                verify=self._tls,
                auth=self._login,
                timeout=httpx2.Timeout(self._idle_timeout, connect=CONNECT_TIMEOUT),
                trust_env=self.host not in LOOPBACK,
            )
        except (ImportError, ValueError, httpx2.InvalidURL):
            advice = "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY. For SOCKS, install httpx2[socks]."
            raise ModelError(f"The proxy cannot be used. {advice}", "refused") from None

    async def _receive(
        self, response: "httpx2.Response", chunks: AsyncIterator[bytes], reader: Reader
    ) -> None:
        if not response.is_success:
            body = parse(await _error_body(chunks))
            raise http_failure(response.status_code, response.headers, body, self.secrets)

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

    def _unreachable(self, error: Exception) -> ModelError:
        import httpx2

        server = f"The model's server at {self._address}"
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
            advice = "For a private authority, set SSL_CERT_FILE."
            return ModelError(f"{server} has a certificate that is not trusted. {advice}", "refused")

        match error:
            case httpx2.InvalidURL():
                return ModelError("The model's base_url is not a valid address. Check it.", "refused")
            case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.ProxyError():
                return ModelError(f"{server} cannot be reached. Check that it is running, and base_url.")
            case httpx2.TimeoutException():
                return ModelError(f"{server} sent nothing for {self._idle_timeout:g} s.")
        return ModelError(f"{server} broke the connection, so the reply was cut off.")


@cache
def _load_client(certificates: str | None) -> ssl.SSLContext:
    """Import httpx2 and read the certificates, which is too slow for the event loop."""
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError:
        source = "SSL_CERT_FILE" if certificates else "the system"
        raise ModelError(f"The certificates that {source} names cannot be read.", "refused") from None


@asynccontextmanager
async def _chunks_of(response: "httpx2.Response") -> AsyncIterator[AsyncIterator[bytes]]:
    import httpx2

    chunks = response.aiter_bytes()
    try:
        yield chunks
    finally:
        # `aclose` leaves httpx2's inner generators to the garbage collector. A cancelled read ends them all.
        with suppress(httpx2.HTTPError), trio.move_on_after(0):
            async for _ in chunks:
                pass


async def _error_body(chunks: AsyncIterator[bytes]) -> bytes:
    """As much as arrives, because the status must be reported even if the rest is lost."""
    import httpx2

    body = bytearray()
    with suppress(httpx2.HTTPError), trio.move_on_after(CONNECT_TIMEOUT):
        async for chunk in chunks:
            body += chunk
            if len(body) > MAX_ERROR_BYTES:
                break
    return bytes(body[:MAX_ERROR_BYTES])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
