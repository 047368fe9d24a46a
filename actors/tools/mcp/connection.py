"""Keeps one MCP server connected, and calls its tools."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import trio
from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from turnkeep.actors.contracts.conversion import ConversionError
from turnkeep.actors.contracts.model import ToolSpec
from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.actors.contracts.tool import Tool, ToolContext, ToolError
from turnkeep.actors.kernel.nurseries import first_cause
from turnkeep.actors.processes.ownership import Keepers
from turnkeep.actors.tools.json_schemas import check_outline
from turnkeep.actors.tools.mcp.catalogue import Catalogue
from turnkeep.actors.tools.mcp.results import blocks_of, readable
from turnkeep.actors.tools.mcp.server_log import ServerLog
from turnkeep.actors.tools.mcp.settings import McpServer
from turnkeep.actors.tools.mcp.transports import ServerFailure, over_http, over_stdio

logger = logging.getLogger(__name__)

START_TIMEOUT = 120.0
"""Long, because a server's first start may download it."""
CHECK_INTERVAL = 30.0
CHECK_TIMEOUT = 30.0
RECONNECT_WAIT = 15.0

FIRST_BACK_OFF = 0.25
LONGEST_BACK_OFF = 60.0

LONGEST_FAILURE = 4000


class Connection:
    def __init__(
        self, name: str, server: McpServer, keepers: Keepers, secrets: Secrets, on_change: Callable[[], None]
    ) -> None:
        self.name = name
        self.tools: tuple[Tool, ...] | None = None
        """None until listed. Kept while the server is down: a restart changes no prompt or approval."""
        self.tried = trio.Event()

        self._server = server
        self._keepers = keepers
        self._secrets = secrets
        self._on_change = on_change
        self._log = ServerLog(name, secrets)
        self._catalogue = Catalogue(name, self._log, secrets)
        self._client: Client | None = None
        self._connected = trio.Event()
        self._check_now = trio.Event()
        self._calls: set[trio.CancelScope] = set()
        self.failure = ""
        self._mode: Literal["auto", "legacy"] = "auto"

    async def supervise(self) -> None:
        """Connect, and connect again after each failure, until cancelled."""
        back_off = FIRST_BACK_OFF
        while True:
            started = trio.current_time()
            connected = self._connected
            try:
                await self._stay_connected()
            except* Exception as errors:
                # Also one that comes with a cancellation, as when the server goes away at shutdown.
                self.failure = self._describe(errors)

            if trio.current_time() - started > START_TIMEOUT + LONGEST_BACK_OFF:
                back_off = FIRST_BACK_OFF
            logger.warning(
                "The MCP server %s failed: %s. Next try in %g s.", self.name, self.failure, back_off
            )

            # Some older servers exit at any first request but `initialize`, and "auto" opens with another.
            if not connected.is_set():
                self._mode = "legacy" if self._mode == "auto" else "auto"
            if self._mode == "auto":
                self.tried.set()

            await trio.sleep(back_off)
            back_off = min(back_off * 2, LONGEST_BACK_OFF)

    async def _stay_connected(self) -> None:
        if self._server.url:
            transport = over_http(self._server)
        else:
            transport = over_stdio(self.name, self._server, self._keepers, self._secrets)

        # A result that misses its output schema is still the result of a call that was carried out.
        client = Client(
            transport,
            mode=self._mode,
            message_handler=self._on_message,
            middleware=[self._mend_answer],
            log_level="info",
            cache=None,
            validate_tool_results=False,
        )

        with trio.move_on_after(START_TIMEOUT) as starting:
            async with client:
                # The SDK's callbacks for these requests would tell the server that they are supported.
                client.session.dispatch_input_request = self._refuse_request  # type: ignore[method-assign]
                await self._list_tools(client)
                starting.deadline = math.inf
                await self._serve(client)

        raise ServerFailure(f"it did not start within {START_TIMEOUT:g} s")

    async def _serve(self, client: Client) -> None:
        self._offer(client)
        self.tried.set()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._listen, client)
                while True:
                    await self._check(client)
                    if not self._check_now.is_set():
                        self._offer(client)
        finally:
            self._withdraw(client)
            for call in self._calls:
                call.cancel()

    def _offer(self, client: Client) -> None:
        self._client = client
        self._connected.set()

    def _withdraw(self, client: Client) -> None:
        if self._client is client:
            self._client = None
            self._connected = trio.Event()

    async def _check(self, client: Client) -> None:
        """Listing the tools is the test of health too: every version of the protocol has it."""
        with trio.move_on_after(CHECK_INTERVAL):
            await self._check_now.wait()
        self._check_now = trio.Event()

        with trio.move_on_after(CHECK_TIMEOUT) as checking:
            await self._list_tools(client)
        # A server that does one thing at a time is not at fault while it works on a call.
        if checking.cancelled_caught and not self._calls:
            raise ServerFailure(f"it did not answer within {CHECK_TIMEOUT:g} s")

    async def _listen(self, client: Client) -> None:
        # Older servers announce changes unasked, and the checks find what neither way brings.
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                self._check_now.set()
                async for _ in changes:
                    self._check_now.set()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._check_now.set()
        elif isinstance(message, types.LoggingMessageNotification):
            self._log.relay(message.params)

    async def _mend_answer(self, message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
        answer = await send(message)
        if message.method == "tools/list":
            return self._catalogue.take_page(message.params.get("cursor"), answer)
        return readable(answer, self._log) if message.method == "tools/call" else answer

    async def _refuse_request(self, ctx: object, request: types.InputRequest) -> types.ErrorData:
        self._log.once(logging.WARNING, f"asked for {request.method}, which is not supported.")
        return types.ErrorData(
            code=types.INVALID_REQUEST, message=f"This client does not support {request.method}"
        )

    async def _list_tools(self, client: Client) -> None:
        if await self._catalogue.refresh(client):
            self.tools = tuple(
                Tool(
                    offer.spec,
                    partial(self._invoke, name, offer.original_keys),
                    offer.repeatable,
                    self._server.policy,
                    instructions=self._catalogue.instructions,
                    original_name=f"{self.name}__{name}",
                    check=partial(_check_arguments, offer.spec),
                )
                for name, offer in self._catalogue.offers.items()
            )
            self._on_change()

    async def _invoke(
        self, name: str, original_keys: Mapping[str, str], given: Mapping[str, Any], context: ToolContext
    ) -> object:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}" if total is None else f"{progress:g} of {total:g}"
            context.emit(self._secrets.scrub(message or count) + "\n")

        arguments = {original_keys.get(key, key): value for key, value in given.items()}
        if len(arguments) < len(given):
            raise ToolError("An argument is given under two names. Use the one in the tool's schema.")
        try:
            json.dumps(arguments, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            # It would fail in the transport, and take the other calls with it.
            raise ToolError("The arguments are not valid Unicode.") from None

        client = await self._wait_for_client()
        result = None
        with trio.CancelScope() as call:
            self._calls.add(call)
            try:
                result = await client.call_tool(name, arguments, progress_callback=on_progress)
            except (ConnectionClosedError, SessionNotFoundError) as error:
                # New calls wait for a check, or they would be lost in the same way.
                self.failure = self._describe(error)
                self._withdraw(client)
                self._check_now.set()
            except (MCPError, RuntimeError, ValueError) as error:
                self._check_now.set()
                raise ToolError(
                    f"The call to the MCP server {self.name} failed: {self._describe(error)}."
                ) from None
            finally:
                self._calls.discard(call)

        if result is not None:
            return await trio.to_thread.run_sync(blocks_of, result, context, self._secrets)
        raise ToolError(
            f"The connection to the MCP server {self.name} was lost during the call. "
            "The outcome is unknown: check before you try again."
        )

    async def _wait_for_client(self) -> Client:
        with trio.move_on_after(RECONNECT_WAIT):
            while self._client is None:
                await self._connected.wait()
            return self._client

        raise ToolError(f"The MCP server {self.name} is down, so the call was not made: {self.failure}.")

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, BaseExceptionGroup):
            error = first_cause(error.subgroup(ServerFailure) or error)
        text = str(error) or type(error).__name__
        if isinstance(error, MCPError) and error.error.data:
            text += f" ({error.error.data})"
        return self._secrets.scrub(text)[:LONGEST_FAILURE].rstrip(".")


def _check_arguments(spec: ToolSpec, arguments: Mapping[str, Any]) -> None:
    try:
        check_outline(spec.parameters, arguments)
    except ConversionError as error:
        raise ToolError(f"Wrong arguments for {spec.name}: {error}") from None
