"""The little HTTP that the port speaks: one request a connection."""

from collections.abc import Iterable
from http import HTTPStatus

import h11
import trio
from attrs import frozen
from wsproto import ConnectionType, WSConnection
from wsproto.utilities import RemoteProtocolError

HEAD_BYTES = 64 * 1024


@frozen
class Head:
    method: str
    path: str
    headers: dict[str, str]
    """With names in lower case."""
    raw: bytes
    """All that has been read from the connection."""


@frozen
class Page:
    status: int
    headers: Iterable[tuple[str, str]]
    body: bytes


def plain(status: int, text: str, content_type: str = "text/plain; charset=utf-8") -> Page:
    headers = [
        ("Content-Type", content_type),
        ("Cache-Control", "no-store"),
        ("X-Content-Type-Options", "nosniff"),
    ]
    return Page(status, headers, text.rstrip("\n").encode() + b"\n")


async def read_head(stream: trio.abc.Stream) -> Head | Page | None:
    """A request, or the answer to a bad one, or None if the peer left."""
    parser = h11.Connection(h11.SERVER, max_incomplete_event_size=HEAD_BYTES)
    raw = bytearray()
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            data = await stream.receive_some(HEAD_BYTES)
            raw += data
            parser.receive_data(bytes(data))
    except h11.RemoteProtocolError as error:
        return plain(error.error_status_hint, "This is not an HTTP request that the gateway can read.")

    if not isinstance(event, h11.Request):
        return None

    headers: dict[str, str] = {}
    for raw_name, raw_value in event.headers:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return Head(event.method.decode(), event.target.decode().partition("?")[0], headers, bytes(raw))


def upgrade_problem(head: Head) -> str:
    """A trial run, since trio-websocket answers a bad upgrade by waiting for ever, or by raising."""
    try:
        WSConnection(ConnectionType.SERVER).receive_data(head.raw)
    except (RemoteProtocolError, ValueError) as error:
        return f"This is not a WebSocket handshake: {str(error)[:200]}"
    return ""


async def send_page(stream: trio.abc.Stream, page: Page, *, with_body: bool = True) -> None:
    headers = [(name, value) for name, value in page.headers if name.lower() != "content-length"]
    headers += [("Content-Length", str(len(page.body))), ("Connection", "close")]
    lines = [f"HTTP/1.1 {page.status} {HTTPStatus(page.status).phrase}", *map(": ".join, headers), "", ""]
    await stream.send_all("\r\n".join(lines).encode("latin-1") + (page.body if with_body else b""))
