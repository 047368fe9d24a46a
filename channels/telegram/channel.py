"""Telegram as a `Channel`."""

import logging

import trio

from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.contracts.replies import Reply
from turnkeep.channels.telegram.access import Access
from turnkeep.channels.telegram.api import BotApi
from turnkeep.channels.telegram.buttons import MENU
from turnkeep.channels.telegram.chats import Chats
from turnkeep.channels.telegram.delivery import Courier
from turnkeep.channels.telegram.drafts import Drafts
from turnkeep.channels.telegram.intake import Intake
from turnkeep.channels.telegram.limits import Timing
from turnkeep.channels.telegram.places import key_prefix
from turnkeep.channels.telegram.poller import Poller
from turnkeep.channels.telegram.presence import Presence
from turnkeep.channels.telegram.settings import TelegramSettings
from turnkeep.channels.telegram.store_retries import Patience
from turnkeep.channels.telegram.updates import read_bot

log = logging.getLogger("turnkeep.telegram")


class TelegramChannel:
    """One bot. Raises `ValueError` if the token cannot be a bot's."""

    def __init__(self, settings: TelegramSettings, token: str, *, timing: Timing | None = None) -> None:
        self.name = "telegram" if settings.agent == "main" else f"telegram:{settings.agent}"
        self._settings = settings
        self._timing = timing or Timing()
        self._api = BotApi(settings.base_url, token, self._timing)
        self._chats = Chats(self._api, self._timing)
        self._drafts = Drafts(self._chats, self._timing)
        self._courier = Courier(self._chats, self._drafts, self._timing)
        self._runtime: Runtime | None = None

    async def serve(self, runtime: Runtime) -> None:
        """Of all the gateways on a store, one polls the bot, and the others stand by."""
        self._runtime = runtime
        while True:
            async with runtime.exclusive(f"telegram:{self._api.bot_id}"):
                await self._poll(runtime)

    async def deliver(self, reply: Reply) -> None:
        session = self._runtime.session(reply.session_key) if self._runtime else None
        await self._courier.deliver(reply, session)

    async def _poll(self, runtime: Runtime) -> None:
        settings, timing, chats = self._settings, self._timing, self._chats
        poller = Poller(self._api, timing)
        bot = read_bot(self._api.bot_id, await poller.insist("getMe", {}), self.name)
        log.info("Polling Telegram as @%s.", bot.username)
        if not settings.allow:
            log.warning("Nobody may use @%s yet. Write to it, and it tells you the id to add.", bot.username)

        async with trio.open_nursery() as nursery:
            menu = [{"command": name, "description": description} for name, description in MENU.items()]
            nursery.start_soon(chats.courtesy, "setMyCommands", {"commands": menu})

            presence = Presence(runtime, bot, chats, self._drafts, timing, settings.stream, nursery)
            nursery.start_soon(presence.resume, key_prefix(settings.agent))

            intake = Intake(
                runtime=runtime,
                settings=settings,
                timing=timing,
                bot=bot,
                api=self._api,
                chats=chats,
                access=Access(runtime, settings, timing),
                patience=Patience(runtime.session(f"telegram:bot:{bot.id}"), timing),
                presence=presence,
                nursery=nursery,
            )
            await poller.run(intake.take)
