"""A channel over HTTP: POST {"chat", "id", "text"} with a bearer secret, and it POSTs each reply to your URL.

Use it with `turnkeep.open_runtime(channels=[WebhookChannel(8080, reply_url, secret)])`.
"""

import hmac
import json
from contextlib import suppress

import h11
import httpx2
import trio

import turnkeep

MAX_REQUEST_BYTES = 1_000_000


class WebhookChannel:
    name = "webhook"

    def __init__(self, port: int, reply_url: str, secret: str) -> None:
        self.port, self.reply_url, self.bearer = port, reply_url, f"Bearer {secret}".encode()

    async def serve(self, runtime: turnkeep.Runtime) -> None:
        async def handle(stream: trio.SocketStream) -> None:
            with trio.move_on_after(60), suppress(h11.ProtocolError, trio.BrokenResourceError):
                status = await self.accept(runtime, *await read_request(stream))
                await stream.send_all(b"HTTP/1.1 %d \r\nconnection: close\r\n\r\n" % status)

        await trio.serve_tcp(handle, self.port, host="127.0.0.1")

    async def accept(self, runtime: turnkeep.Runtime, authorization: bytes, body: bytes) -> int:
        if not hmac.compare_digest(authorization, self.bearer):
            return 401
        try:
            message = json.loads(body)
            chat, id, text = message["chat"], message["id"], message["text"]
            route = turnkeep.Route(self.name, chat)
            await runtime.session("webhook:" + chat).send(text, id=id, route=route, privileged=False)
        except (KeyError, TypeError, ValueError, RecursionError):
            return 400
        except turnkeep.Refused as refusal:
            return 503 if refusal.retryable else 400
        return 202  # Only now, because it is stored.

    async def deliver(self, reply: turnkeep.Reply) -> None:
        body = {"chat": reply.route.address, "id": reply.id, "text": reply.text, "resend": reply.resend}
        async with httpx2.AsyncClient(headers={"content-type": "application/json"}) as client:
            response = await client.post(self.reply_url, content=json.dumps(body))
        if response.status_code in (429, 503):
            raise turnkeep.DeliveryDelayed(f"HTTP {response.status_code}")
        if response.is_client_error:
            raise turnkeep.DeliveryRefused(f"HTTP {response.status_code}")
        response.raise_for_status()  # Any other error leaves the outcome unknown.


async def read_request(stream: trio.SocketStream) -> tuple[bytes, bytes]:
    http, headers, body = h11.Connection(h11.SERVER), {}, b""
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            headers = dict(event.headers)
        elif isinstance(event, h11.Data) and len(body) < MAX_REQUEST_BYTES:
            body += event.data
        elif event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        else:
            raise h11.RemoteProtocolError("The request is cut off, or too large.")
    return headers.get(b"authorization", b""), body
