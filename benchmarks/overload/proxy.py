"""Puts a server on this machine 20 ms away."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

import trio

HOST = "127.0.0.1"
ONE_WAY_SECONDS = 0.010
CHUNKS_ON_THE_WAY = 256


@contextmanager
def distant(url: str) -> Iterator[str]:
    """Yields the URL to use in its place."""
    server_port = urlsplit(url).port
    started = Future()

    async def serve() -> None:
        async with trio.open_nursery() as nursery:
            [listener] = await nursery.start(
                partial(trio.serve_tcp, partial(_join, server_port), 0, host=HOST)
            )
            stop = partial(trio.lowlevel.current_trio_token().run_sync_soon, nursery.cancel_scope.cancel)
            started.set_result((listener.socket.getsockname()[1], stop))

    thread = threading.Thread(target=trio.run, args=(serve,), daemon=True)
    thread.start()
    port, stop = started.result(timeout=60)
    try:
        yield url.replace(f":{server_port}/", f":{port}/")
    finally:
        stop()
        thread.join()


async def _join(server_port: int, client: trio.SocketStream) -> None:
    async with await trio.open_tcp_stream(HOST, server_port) as server, trio.open_nursery() as nursery:
        for source, target in ((client, server), (server, client)):
            sent, arriving = trio.open_memory_channel(CHUNKS_ON_THE_WAY)
            nursery.start_soon(_take, source, sent)
            nursery.start_soon(_hand_on, arriving, target, nursery.cancel_scope)


async def _take(source: trio.SocketStream, sent: trio.MemorySendChannel) -> None:
    with sent, suppress(trio.BrokenResourceError):
        async for chunk in source:
            await sent.send((trio.current_time() + ONE_WAY_SECONDS, chunk))


async def _hand_on(
    arriving: trio.MemoryReceiveChannel, target: trio.SocketStream, both: trio.CancelScope
) -> None:
    with suppress(trio.BrokenResourceError):
        async for due, chunk in arriving:
            await trio.sleep_until(due)
            await target.send_all(chunk)
    both.cancel()
