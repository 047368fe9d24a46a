"""`open_runtime`: a whole runtime from a few arguments."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from attrs import evolve

from turnkeep.actors.api.agent import Agent, Chooser, as_base, with_agent
from turnkeep.actors.api.agent_setup import DEFAULT_BUILTINS, known_names, knows_all_names
from turnkeep.actors.api.channel import Channel
from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.api.startup import DRAIN_SECONDS, start_core
from turnkeep.actors.contracts.model import Model
from turnkeep.actors.contracts.settings import Settings
from turnkeep.actors.contracts.tool import Policy, Tool
from turnkeep.actors.contracts.workspaces import OUTPUT_FOLDER
from turnkeep.actors.models.choice import warn_of_too_many_tools
from turnkeep.actors.processes.shell import open_commands
from turnkeep.actors.tools.mcp import McpServer, open_mcp
from turnkeep.actors.tools.policy_audit import PolicyAudit
from turnkeep.runtime_options import Options, checked_options
from turnkeep.storage.contract import Store
from turnkeep.storage.locations import MEMORY, Location, is_postgres, open_store


@asynccontextmanager
async def open_runtime(
    *,
    store: Location | Store,
    agent: Agent | Chooser | None = None,
    model: str | Model = "demo",
    base_url: str | None = None,
    api_key: str | None = None,
    fallbacks: Sequence[str | Model] = (),
    instructions: str = "",
    tools: Sequence[Tool | Callable[..., Any]] = (),
    builtin_tools: Sequence[str] = DEFAULT_BUILTINS,
    mcp: Mapping[str, McpServer] | None = None,
    policy: Mapping[str, Policy] | None = None,
    hooks: Sequence[Callable[..., Any]] = (),
    plugins: Sequence[str | os.PathLike[str] | ModuleType] = (),
    channels: Sequence[Channel] = (),
    workspace: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    max_model_calls: int | None = None,
    drain: float = DRAIN_SECONDS,
) -> AsyncIterator[Runtime]:
    """Open a store, and resume every turn that is open in it.

    `agent` is an `Agent`, or a function from a session's key and its agent's name to one. The arguments from
    `model` to `hooks` are the short way to one agent, and beside `agent` they are what it starts from.

    Leaving the block gives runs `drain` seconds to finish, and leaves the rest for the next start.
    Cancelling it stops at once, which the next start counts as a crash.

    ```python
    import trio
    import turnkeep


    async def main() -> None:
        async with turnkeep.open_runtime(store="state.db") as runtime:
            turn = await runtime.session("support:42").send("/status", id="m1")
            assert (await turn.wait()).status == "answered"


    trio.run(main)
    ```
    """
    async with open_with(checked_options(locals())) as runtime:
        yield runtime


@asynccontextmanager
async def open_with(options: Options) -> AsyncIterator[Runtime]:
    store, secrets = options.store, options.secrets
    with _workspace(store, options.workspace) as folder:
        # Nothing asks for these before the servers are open.
        base = evolve(as_base(options.own_agent, folder), changing_tools=lambda: mcp_tools())
        agent = with_agent(base, options.given_agent)
        policies = {"policy": agent.policy, "the agent's policy": agent.own_policy}
        audit = PolicyAudit(policies if knows_all_names(agent) else {}, known_names(agent))

        async with (
            open_store(store) if isinstance(store, str | os.PathLike) else nullcontext(store) as opened,
            open_commands(output_folder=folder / OUTPUT_FOLDER, secrets=secrets) as commands,
            open_mcp(options.mcp, commands=commands, secrets=secrets, audit=audit) as mcp_tools,
        ):
            warn_of_too_many_tools(agent)
            async with start_core(
                opened,
                lambda key: agent,
                commands=commands,
                secrets=secrets,
                channels=options.channels,
                max_model_calls=options.max_model_calls,
                drain=options.drain,
            ) as core:
                yield Runtime(core)


@contextmanager
def _workspace(store: Location | Store, chosen: str | os.PathLike[str] | None) -> Iterator[Path]:
    """By default workspaces are beside the store, and last as long as it does."""
    if chosen is not None:
        yield Path(chosen).expanduser().absolute()
    elif not isinstance(store, str | os.PathLike) or is_postgres(store):
        yield Path.cwd() / "workspaces"
    elif store != MEMORY:
        yield Path(store).expanduser().absolute().parent / "workspaces"
    else:
        folder = Path(tempfile.mkdtemp(prefix="turnkeep-"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
