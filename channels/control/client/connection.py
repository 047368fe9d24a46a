"""The client's side of one connection. `turnkeep.client` makes a new one whenever it breaks."""

import json
import math
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast
from urllib.parse import urlsplit

import h11
import trio
from attrs import field, frozen
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream
from wsproto.frame_protocol import CloseReason

from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.kernel.nurseries import background
from turnkeep.channels.control.pipe import Pipe, open_pipe
from turnkeep.channels.control.protocol.events import EVENTS, Event
from turnkeep.channels.control.protocol.frames import Failure, request_frame
from turnkeep.channels.control.protocol.methods import PROTOCOL, Auth, Connect, Method, Result
from turnkeep.channels.control.protocol.results import Hello
from turnkeep.channels.control.protocol.wire import Json, from_json

HANDSHAKE_SECONDS = 15.0
LARGEST_FRAME = 1024**3
SILENT_TICKS = 3

CLOSED = "the connection closed"
NO_GATEWAY = "what answers there is not a turnkeep gateway"


class Lost(Exception):
    """The connection could not be made, or broke. Another may work."""


@frozen
class Address:
    url: str
    token: str = field(repr=False)
    tls: ssl.SSLContext | None = None

    def refusal(self, error: Lost | Refused) -> Refused:
        if isinstance(error, Refused):
            return error
        return Refused(f"Cannot reach the gateway at {self.url}: {error}.", "unavailable")


class ClientConnection:
    hello: Hello

    def __init__(self, pipe: Pipe, socket: WebSocketConnection) -> None:
        self.send = pipe.send_text
        self._pipe = pipe
        self._socket = socket
        self._silence = math.inf

    async def receive(self) -> Json:
        """Raises `Lost`, also if the gateway's ticks stop. Cancelling this loses nothing."""
        while True:
            heard_at = self._pipe.heard_at
            with trio.move_on_after(self._silence):
                try:
                    frame = json.loads(await self._socket.get_message())
                except ConnectionClosed:
                    raise Lost(CLOSED) from None
                except ValueError:
                    frame = None
                if not isinstance(frame, dict):
                    raise Lost(NO_GATEWAY)
                return frame

            if self._pipe.heard_at == heard_at:
                raise Lost("the gateway fell silent")

    async def ask(self, request: Method[Result]) -> Result:
        """For the opening requests: events that come before the answer are passed over."""
        self.send(request_frame(request.method, request))
        while (frame := await self.receive()).get("type") != "res":
            pass
        return result_of(frame, request)

    async def greet(self, token: str) -> None:
        self.hello = await self.ask(Connect(auth=Auth(token=token), min_protocol=PROTOCOL))
        self._silence = SILENT_TICKS * self.hello.policy.tick_interval_ms / 1000


def result_of(response: Json, request: Method[Result]) -> Result:
    if not response.get("ok"):
        raise from_json(response.get("error"), Failure).refusal()
    result: Result = from_json(response.get("payload"), request.result)
    return result


def event_of(frame: Json) -> Event | None:
    """None for an event that this version does not know."""
    event_class = EVENTS.get(frame.get("event", ""))
    return from_json(frame["payload"], event_class) if event_class else None


@asynccontextmanager
async def open_connection(address: Address) -> AsyncIterator[ClientConnection]:
    """Raises `Refused` if trying again cannot help, and otherwise `Lost`."""
    deadline = trio.current_time() + HANDSHAKE_SECONDS
    stream = await _dial(address, deadline)
    try:
        async with open_pipe(stream, client=True) as pipe, background() as nursery:
            with trio.move_on_at(deadline) as late:
                connection = ClientConnection(pipe, await _upgrade(pipe, address.url, nursery))
                await connection.greet(address.token)
            if late.cancelled_caught:
                raise Lost("the handshake took too long")

            yield connection
            pipe.send_close(CloseReason.NORMAL_CLOSURE, "")
    except ConnectionRejected as error:
        problem = f"HTTP {error.status_code}: {(error.body or b'').decode(errors='replace').strip()[:200]!r}"
        if error.status_code >= 500:
            raise Lost(problem) from None
        raise Refused(f"{address.url} refused the connection with {problem}", "forbidden") from None
    except h11.ProtocolError:
        # The library's answer to a garbled upgrade is one that only a server may send.
        raise Lost(NO_GATEWAY) from None
    finally:
        await trio.aclose_forcefully(stream)


async def _upgrade(pipe: Pipe, url: str, nursery: trio.Nursery) -> WebSocketConnection:
    parts, stream = urlsplit(url), cast(trio.SocketStream, pipe)
    with trio.CancelScope() as scope:
        # trio-websocket keeps waiting for the upgrade after the peer has hung up.
        pipe.on_hang_up = scope.cancel
        return await wrap_client_stream(
            nursery, stream, parts.netloc, parts.path or "/", max_message_size=LARGEST_FRAME
        )
    raise Lost(CLOSED)


async def _dial(address: Address, deadline: float) -> trio.abc.Stream:
    try:
        parts = urlsplit(address.url)
        secure = parts.scheme in ("wss", "https")
        port = parts.port or (443 if secure else 80)
        if not parts.hostname or parts.scheme not in ("ws", "wss", "http", "https"):
            raise ValueError
    except ValueError:
        raise Refused(
            f"{address.url!r} is no gateway's URL. Give ws://HOST:PORT or wss://HOST:PORT."
        ) from None

    try:
        with trio.fail_at(deadline):
            if not secure:
                return await trio.open_tcp_stream(parts.hostname, port)
            stream = await trio.open_ssl_over_tcp_stream(
                parts.hostname, port, ssl_context=address.tls, https_compatible=True
            )
            try:
                await stream.do_handshake()
            except BaseException:
                await trio.aclose_forcefully(stream)
                raise
            return stream
    except (OSError, trio.BrokenResourceError, trio.TooSlowError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise Refused(f"The certificate of {address.url} is not trusted: {cause}", "forbidden") from None
        raise Lost(str(cause) or "it took too long") from None
