"""A proxy between gateways and PostgreSQL, which cuts connections in the middle of a commit."""

from contextlib import suppress

import trio

COMMIT = b"turnkeep.commit("


class CommitCutter:
    """Every other cut lets the commit land and drops its answer. A gateway cannot tell which kind it met."""

    def __init__(self, server_port: int) -> None:
        self.port = 0
        self.cuts_to_make = 0
        self._server_port = server_port

    async def start(self, nursery: trio.Nursery) -> None:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = listener.socket.getsockname()[1]
        await nursery.start(trio.serve_listeners, self._serve, [listener])

    async def _serve(self, gateway: trio.SocketStream) -> None:
        try:
            server = await trio.open_tcp_stream("127.0.0.1", self._server_port)
        except OSError:
            return

        drop_answer = False

        async def pass_statements() -> None:
            nonlocal drop_answer
            with suppress(trio.BrokenResourceError):
                async for data in gateway:
                    if self.cuts_to_make and COMMIT in data:
                        self.cuts_to_make -= 1
                        drop_answer = self.cuts_to_make % 2 == 0
                        if not drop_answer:
                            break
                    await server.send_all(data)
            nursery.cancel_scope.cancel()

        async with server, trio.open_nursery() as nursery:
            nursery.start_soon(pass_statements)
            with suppress(trio.BrokenResourceError):
                async for data in server:
                    if drop_answer:
                        break
                    await gateway.send_all(data)
            nursery.cancel_scope.cancel()
