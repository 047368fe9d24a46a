"""Writes through the gateway that has the store. Reading needs only the store itself.

A gateway that restarts has a new token and perhaps a new port, so each try looks it up afresh.
"""

import os
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio
from attrs import asdict, evolve

from turnkeep.actors.api.core import core_of
from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.api.watcher import Event
from turnkeep.actors.contracts.approvals import Decision
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.settings import QueueMode
from turnkeep.actors.contracts.streams import Delta, ToolOutput
from turnkeep.cli.backend import OnProgress, Report
from turnkeep.cli.discovery import Announcement
from turnkeep.cli.output import Failure
from turnkeep.cli.store_lock import running_gateway
from turnkeep.client import Client, connect, events, methods
from turnkeep.config.schema import Config

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
"""How long a gateway may be away, as for a restart."""
LOOK_SECONDS = 0.2

GONE = "The gateway has stopped. What it had accepted goes on when a gateway starts."


class Remote:
    embedded = False

    def __init__(self, config: Config, runtime: Runtime) -> None:
        self.runtime = runtime
        self._config = config

    async def watch_over(self) -> None:
        seen = trio.current_time()
        while trio.current_time() - seen < PATIENCE_SECONDS:
            await trio.sleep(LOOK_SECONDS)
            seen = trio.current_time() if running_gateway(self._config) else seen
        raise Failure(GONE)

    async def send(self, key: str, text: str, id: str, queue: QueueMode | None) -> None:
        await self._change(
            methods.ChatSend(key=key, message=text, idempotency_key=id, queue_mode=queue, subscribe=False)
        )

    async def reset(self, key: str) -> int:
        return (await self._change(methods.SessionsReset(key=key))).generation

    async def delete(self, key: str) -> None:
        await self._change(methods.SessionsDelete(key=key))

    async def resolve(self, key: str, approval_id: str, decision: Decision) -> None:
        await self._change(methods.ApprovalsResolve(key=key, id=approval_id, decision=decision))

    async def kill_job(self, key: str, job_id: str) -> None:
        await self._change(methods.JobsKill(key=key, id=job_id))

    async def import_file(self, key: str, path: Path, force: bool, progress: OnProgress) -> Report:
        def pass_on(step: events.ImportProgress) -> None:
            progress(key, step.done, step.total or None)

        request = methods.SessionsImport(key=key, path=str(path), force=force)
        return asdict(await self._connected(lambda client: client.call(request, on_progress=pass_on)))

    async def _change(self, request: methods.Change[methods.Result]) -> methods.Result:
        once = evolve(request, idempotency_key=request.idempotency_key or os.urandom(12).hex())
        return await self._connected(lambda client: client.call(once))

    async def _connected(self, use: Callable[[Client], Awaitable[T]]) -> T:
        give_up = None
        while True:
            gateway = running_gateway(self._config)
            try:
                if gateway is None:
                    raise Refused("The gateway stopped before it answered. Try again.", "unavailable")
                async with connect(
                    gateway.url, token=gateway.token, patience=0, tls=_trust(gateway)
                ) as client:
                    return await use(client)
            except Refused as refusal:
                give_up = give_up or trio.current_time() + PATIENCE_SECONDS
                replaced = refusal.code == "forbidden" and running_gateway(self._config) != gateway
                if not (refusal.code == "unavailable" or replaced) or trio.current_time() > give_up:
                    raise

            await trio.sleep(LOOK_SECONDS)

    async def follow(self, key: str, after: int, receive: Callable[[Event], None]) -> None:
        """Until cancelled, across restarts. Entries come from the store, which has them whole."""
        journal = core_of(self.runtime).journal

        async def pass_on(client: Client) -> None:
            nonlocal after
            async with client.session(key).watch(after=after) as followed:
                async for event in followed:
                    match event:
                        case events.SessionEntry(cursor=seq):
                            if entry := await journal.entry(key, seq):
                                receive(entry)
                            after = seq
                        case events.Chat(state="delta"):
                            receive(Delta(event.turn_id, "", event.delta_text or "", event.replace))
                        case events.ToolOutput():
                            receive(ToolOutput(event.turn_id, event.id, event.text))

        while True:
            try:
                await self._connected(pass_on)
            except Refused as refusal:
                if not refusal.retryable:
                    raise
            await trio.sleep(LOOK_SECONDS)


class RemoteLink:
    """A terminal chat's `ChatBackend`."""

    def __init__(self, remote: Remote, key: str) -> None:
        self.session = remote.runtime.session(key)
        self._remote = remote

    async def send(self, text: str, id: str) -> None:
        await self._remote.send(self.session.key, text, id, None)

    async def follow(self, after: int, receive: Callable[[Event], None]) -> None:
        await self._remote.follow(self.session.key, after, receive)


def _trust(gateway: Announcement) -> ssl.SSLContext | None:
    """Exactly the announced certificate, whatever name it bears."""
    if not gateway.certificate:
        return None

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=gateway.certificate)
    return context
