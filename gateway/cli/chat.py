"""`chat`: joins the store's gateway, or is that gateway for as long as it runs."""

import sys
from argparse import Namespace
from contextlib import AsyncExitStack

from turnkeep.actors.api.core import core_of
from turnkeep.actors.kernel.nurseries import background
from turnkeep.assembly import Assembly, open_for_reading
from turnkeep.channels.control.settings import ControlSettings
from turnkeep.channels.terminal.conversation import ChatBackend, LocalBackend
from turnkeep.channels.terminal.piped import piped_chat
from turnkeep.cli.changes import how_to_answer, warn_of_unused_flags
from turnkeep.cli.discovery import new_token
from turnkeep.cli.output import tell
from turnkeep.cli.remote import Remote, RemoteLink
from turnkeep.cli.serve import listening
from turnkeep.cli.store_lock import claimed_store, running_gateway
from turnkeep.config.schema import Config

# Someone who leaves a chat wants the shell back. Open turns go on at the next start.
LEAVING_SECONDS = 1.0


async def chat(config: Config, arguments: Namespace) -> int:
    key = arguments.key
    async with AsyncExitStack() as stack:
        if not running_gateway(config):
            assembly = Assembly(config, serving=True)
            if store := await stack.enter_async_context(claimed_store(config, or_join=True)):
                runtime = await stack.enter_async_context(assembly.start(store))
                only_for_commands = ControlSettings(token=new_token(), port=0)
                await stack.enter_async_context(listening(config, runtime, only_for_commands))

                model = assembly.agent_for(key).models[0].name
                code = await _talk(
                    LocalBackend(runtime.session(key)), f"Session {key}, with the model {model}."
                )
                await core_of(runtime).writer().drain(min(LEAVING_SECONDS, config.tables.gateway.drain))
                if (await runtime.session(key).status()).turns:
                    tell("A turn is still open. It goes on at the next `turnkeep chat` or `turnkeep serve`.")
                return code

        warn_of_unused_flags(arguments)
        remote = Remote(config, await stack.enter_async_context(open_for_reading(config)))
        nursery = await stack.enter_async_context(background())
        nursery.start_soon(remote.watch_over)
        return await _talk(RemoteLink(remote, key), f"Session {key}, through the running gateway.")


async def _talk(link: ChatBackend, greeting: str) -> int:
    if sys.stdin.isatty() and sys.stdout.isatty():
        from turnkeep.channels.terminal.interactive import interactive_chat

        await interactive_chat(link, greeting)
        return 0

    answered = await piped_chat(link)
    for approval in (await link.session.status()).approvals:
        tell(how_to_answer(link.session.key, approval))
    return 0 if answered else 1
