"""Telegram as a `Channel`: it polls the bot, and sends the replies from the outboxes."""

import base64
from contextlib import suppress

import trio
from attrs import evolve

from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.api.session import Session
from turnkeep.actors.contracts.event_loops import trio_only
from turnkeep.actors.contracts.messages import File
from turnkeep.actors.contracts.replies import DeliveryDelayed, DeliveryRefused, Reply
from turnkeep.actors.session.slash_commands import COMMANDS
from turnkeep.channels.telegram import limits, log
from turnkeep.channels.telegram.access import Access
from turnkeep.channels.telegram.api import BotApi, Rejected, Unreachable
from turnkeep.channels.telegram.buttons import approval_buttons
from turnkeep.channels.telegram.chats import RESENT, Chats
from turnkeep.channels.telegram.drafts import Drafts
from turnkeep.channels.telegram.entities import Part, head, render
from turnkeep.channels.telegram.intake import Intake
from turnkeep.channels.telegram.limits import Timing
from turnkeep.channels.telegram.places import Place, key_prefix
from turnkeep.channels.telegram.poller import Poller
from turnkeep.channels.telegram.presence import Presence
from turnkeep.channels.telegram.settings import TelegramSettings
from turnkeep.channels.telegram.store_retries import StoreRetries
from turnkeep.channels.telegram.updates import read_bot

EMPTY = "[The reply is empty.]"
PHOTO_TYPES = ("image/jpeg", "image/png")
LONGEST_FILE_NAME = 255

PERMANENT_CODES = (400, 403, 413)
"""Not 401 or 404, which mean a wrong token: the operator can fix that."""


class TelegramChannel:
    """One bot. Raises `ValueError` if the token cannot be a bot's."""

    def __init__(self, settings: TelegramSettings, token: str, *, timing: Timing | None = None) -> None:
        self.name = "telegram" if settings.agent == "main" else f"telegram:{settings.agent}"
        self._settings = settings
        self._timing = timing or Timing()
        self._api = BotApi(settings.base_url, token, self._timing)
        self._chats = Chats(self._api, self._timing)
        self._drafts = Drafts(self._chats, self._timing)
        self._runtime: Runtime | None = None

    async def serve(self, runtime: Runtime) -> None:
        """Of all the gateways on a store, one polls the bot, and the others stand by."""
        self._runtime = runtime
        while True:
            async with runtime.exclusive(f"telegram:{self._api.bot_id}"):
                await self._poll(runtime)

    @trio_only
    async def deliver(self, reply: Reply) -> None:
        """Send the text in parts, then the files."""
        session = self._runtime.session(reply.session_key) if self._runtime else None
        try:
            place = Place.of_route(reply.route)
        except ValueError:
            raise DeliveryRefused(f"{reply.route.address!r} is not CHAT or CHAT:TOPIC.") from None

        try:
            async with self._drafts.lock(reply.session_key):
                await self._send_all(reply, place, session)
        except Unreachable as error:
            raise DeliveryDelayed(str(error)) from None
        except Rejected as rejection:
            if rejection.code in PERMANENT_CODES:
                raise DeliveryRefused(str(rejection)) from None
            raise DeliveryDelayed(str(rejection), retry_after=rejection.retry_after) from None

    async def _poll(self, runtime: Runtime) -> None:
        settings, timing, chats = self._settings, self._timing, self._chats
        poller = Poller(self._api, timing)
        bot = read_bot(self._api.bot_id, await poller.retry("getMe", {}), self.name)
        log.info("Polling Telegram as @%s.", bot.username)
        if not settings.allow:
            log.warning("Nobody may use @%s yet. Write to it, and it tells you the id to add.", bot.username)

        async with trio.open_nursery() as nursery:
            menu = [{"command": name, "description": each.description} for name, each in COMMANDS.items()]
            nursery.start_soon(chats.best_effort, "setMyCommands", {"commands": menu})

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
                retries=StoreRetries(runtime.session(f"telegram:bot:{bot.id}"), timing),
                presence=presence,
                nursery=nursery,
            )
            await poller.run(intake.take)

    async def _send_all(self, reply: Reply, place: Place, session: Session | None) -> None:
        deadline = trio.current_time() + self._timing.attempt
        pieces: list[Part | File] = [*await render(reply.text), *reply.files] or [Part(EMPTY)]
        first = int(reply.progress or 0)

        for index in range(first, len(pieces)):
            if index > first:
                await reply.record(str(index))
                if trio.current_time() > deadline:
                    raise DeliveryDelayed("The rest of a long reply follows.", retry_after=self._timing.retry)

            piece, last = pieces[index], index == len(pieces) - 1
            label = RESENT if reply.resend and index == first else ""
            here = place if index == 0 else evolve(place, message=None)
            if isinstance(piece, File):
                await self._send_file(here, piece, label)
                continue

            part = piece.between(f"{label}\n") if label else piece
            if index > 0 or not await self._drafts.turn_into(reply, part, session):
                await self._chats.send(
                    here, part, buttons=approval_buttons(reply.approval_id) if last else None
                )

    async def _send_file(self, place: Place, file: File, label: str) -> None:
        """As a photo, or else as a document, or else as a message that it could not be sent."""
        name = head(file.name, LONGEST_FILE_NAME) or "file"
        content, problem = b"", "it is empty or damaged"
        with suppress(ValueError):
            content = base64.b64decode(file.data)

        photo = file.media_type in PHOTO_TYPES and len(content) <= limits.PHOTO_BYTES
        kinds = ("photo", "document") if photo else ("document",)
        for kind in kinds if content else ():
            try:
                await self._chats.upload(place, kind, (name, content, "application/octet-stream"), label)
                return
            except Rejected as rejection:
                # If a 404 is for the token and not for the method, the message below gets it too.
                if rejection.code not in (400, 404, 413):
                    raise
                problem = str(rejection)

        await self._chats.send(place, Part(f"{label}\nThe file {name} could not be sent: {problem}.".strip()))
