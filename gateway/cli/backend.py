"""The way to write to a store: through its gateway, or through a runtime of this process's own."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

import trio
from attrs import asdict, evolve, frozen

from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.contracts.approvals import Decision
from turnkeep.actors.contracts.model import ModelReply, ModelRequest
from turnkeep.actors.contracts.settings import QueueMode
from turnkeep.assembly import Assembly, open_for_reading
from turnkeep.cli.store_lock import claimed_store, running_gateway
from turnkeep.config.schema import Config

Report = dict[str, Any]
OnProgress = Callable[[str, int, int | None], None]
"""Takes a session's key, how far its import has come, and of how many entries if that is known."""

APPROVER = "command line"


@frozen
class StandIn:
    """A model that never answers, for a command that needs none, and so no key."""

    name: str

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        while True:
            await trio.sleep_forever()


class Writer(Protocol):
    @property
    def runtime(self) -> Runtime:
        """For reading and waiting."""

    @property
    def embedded(self) -> bool:
        """Whether the work stops when this command ends."""

    async def watch_over(self) -> None:
        """Raise `Failure` when nothing is left to do the work. Never return."""

    async def send(self, key: str, text: str, id: str, queue: QueueMode | None) -> None: ...

    async def reset(self, key: str) -> int: ...

    async def delete(self, key: str) -> None: ...

    async def resolve(self, key: str, approval_id: str, decision: Decision) -> None: ...

    async def kill_job(self, key: str, job_id: str) -> None: ...

    async def import_file(self, key: str, path: Path, force: bool, progress: OnProgress) -> Report: ...


@asynccontextmanager
async def open_writer(config: Config, *, needs_model: bool) -> AsyncIterator[Writer]:
    """Going through a gateway needs none of the keys or plugins that the gateway has."""
    async with AsyncExitStack() as stack:
        if not running_gateway(config):
            assembly = Assembly(config if needs_model else evolve(config, stand_in=StandIn), serving=False)
            if store := await stack.enter_async_context(claimed_store(config, or_join=True)):
                runtime = await stack.enter_async_context(assembly.start(store))
                yield Embedded(runtime)
                return

        from turnkeep.cli.remote import Remote

        yield Remote(config, await stack.enter_async_context(open_for_reading(config)))


class Embedded:
    embedded = True

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    async def watch_over(self) -> None:
        await trio.sleep_forever()

    async def send(self, key: str, text: str, id: str, queue: QueueMode | None) -> None:
        await self.runtime.session(key).send(text, id=id, queue=queue)

    async def reset(self, key: str) -> int:
        return await self.runtime.session(key).reset()

    async def delete(self, key: str) -> None:
        await self.runtime.session(key).delete()

    async def resolve(self, key: str, approval_id: str, decision: Decision) -> None:
        await self.runtime.session(key).resolve(approval_id, decision, by=APPROVER)

    async def kill_job(self, key: str, job_id: str) -> None:
        await self.runtime.session(key).kill_job(job_id)

    async def import_file(self, key: str, path: Path, force: bool, progress: OnProgress) -> Report:
        from turnkeep.actors.transcripts import import_transcript

        session = self.runtime.session(key)
        report = await import_transcript(
            session, path, force=force, progress=lambda step: progress(key, step.done, step.total)
        )
        return asdict(report)
