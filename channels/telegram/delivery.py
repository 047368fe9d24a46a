"""Sends one reply from an outbox: its text in parts, then its files."""

import base64
from contextlib import suppress

import trio
from attrs import evolve, frozen

from turnkeep.actors.api.session import Session
from turnkeep.actors.contracts.messages import File
from turnkeep.actors.contracts.replies import DeliveryDelayed, DeliveryRefused, Reply
from turnkeep.channels.telegram import limits
from turnkeep.channels.telegram.api import Rejected, Unreachable
from turnkeep.channels.telegram.buttons import approval_buttons
from turnkeep.channels.telegram.chats import RESENT, Chats
from turnkeep.channels.telegram.drafts import Drafts
from turnkeep.channels.telegram.entities import Part, head, render
from turnkeep.channels.telegram.places import Place

EMPTY = "[The reply is empty.]"
PHOTO_TYPES = ("image/jpeg", "image/png")
LONGEST_FILE_NAME = 255

FOR_GOOD = (400, 403, 413)
"""Not 401 or 404, which mean a wrong token: the operator can mend that."""


@frozen
class Courier:
    chats: Chats
    drafts: Drafts
    timing: limits.Timing

    async def deliver(self, reply: Reply, session: Session | None) -> None:
        try:
            place = Place.of_route(reply.route)
        except ValueError:
            raise DeliveryRefused(f"{reply.route.address!r} is not CHAT or CHAT:TOPIC.") from None

        try:
            async with self.drafts.paused(reply.session_key):
                await self._send_all(reply, place, session)
        except Unreachable as error:
            raise DeliveryDelayed(str(error)) from None
        except Rejected as rejection:
            if rejection.code in FOR_GOOD:
                raise DeliveryRefused(str(rejection)) from None
            raise DeliveryDelayed(str(rejection), retry_after=rejection.retry_after) from None

    async def _send_all(self, reply: Reply, place: Place, session: Session | None) -> None:
        deadline = trio.current_time() + self.timing.attempt
        pieces: list[Part | File] = [*await render(reply.text), *reply.files] or [Part(EMPTY)]
        first = int(reply.progress or 0)

        for index in range(first, len(pieces)):
            if index > first:
                await reply.record(str(index))
                if trio.current_time() > deadline:
                    raise DeliveryDelayed("The rest of a long reply follows.", retry_after=self.timing.retry)

            piece, last = pieces[index], index == len(pieces) - 1
            mark = RESENT if reply.resend and index == first else ""
            here = place if index == 0 else evolve(place, message=None)
            if isinstance(piece, File):
                await self._send_file(here, piece, mark)
                continue

            part = piece.between(f"{mark}\n") if mark else piece
            if index > 0 or not await self.drafts.turn_into(reply, part, session):
                await self.chats.send(
                    here, part, buttons=approval_buttons(reply.approval_id) if last else None
                )

    async def _send_file(self, place: Place, file: File, mark: str) -> None:
        """As a photo, or else as a document, or else as word that it could not be sent."""
        name = head(file.name, LONGEST_FILE_NAME) or "file"
        content, problem = b"", "it is empty or damaged"
        with suppress(ValueError):
            content = base64.b64decode(file.data)

        photo = file.media_type in PHOTO_TYPES and len(content) <= limits.PHOTO_BYTES
        kinds = ("photo", "document") if photo else ("document",)
        for kind in kinds if content else ():
            try:
                await self.chats.upload(place, kind, (name, content, "application/octet-stream"), mark)
                return
            except Rejected as rejection:
                # If a 404 is for the token and not for the method, the word below gets it too.
                if rejection.code not in (400, 404, 413):
                    raise
                problem = str(rejection)

        await self.chats.send(place, Part(f"{mark}\nThe file {name} could not be sent: {problem}.".strip()))
