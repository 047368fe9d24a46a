"""Fetches the files of a message."""

import base64
from collections.abc import Sequence

import trio
from attrs import Factory, frozen

from turnkeep.actors.contracts.limits import ATTACHMENT_CHARACTERS, ATTACHMENTS
from turnkeep.actors.contracts.messages import File, Image
from turnkeep.channels.telegram import limits
from turnkeep.channels.telegram.api import BotApi, Rejected, TelegramError
from turnkeep.channels.telegram.contents import Attached

TOO_LARGE = f"it has more than {limits.DOWNLOAD_BYTES >> 20} MB, and Telegram gives no such file to a bot"
NO_ROOM = f"a message may bring {ATTACHMENTS} files, of {ATTACHMENT_CHARACTERS * 3 // 4 >> 20} MB together"
LOST = "Telegram failed to hand it over"


@frozen
class Fetched:
    attachments: list[Image | File] = Factory(list)
    missing: list[str] = Factory(list)
    """The words for each thing that could not be read."""

    def has_room(self, size: int) -> bool:
        taken = sum(len(attachment.data) for attachment in self.attachments)
        return len(self.attachments) < ATTACHMENTS and taken + (size + 2) // 3 * 4 <= ATTACHMENT_CHARACTERS

    def add(self, name: str | None, media_type: str, content: bytes) -> None:
        data = base64.b64encode(content).decode()
        if self.has_room(len(content)):
            self.attachments.append(Image(media_type, data) if name is None else File(name, media_type, data))
        else:
            self.miss(name, NO_ROOM)

    def miss(self, name: str | None, cause: str) -> None:
        self.missing.append(f"{name or 'an image'} ({cause})")


async def fetch(files: Sequence[Attached], api: BotApi, timing: limits.Timing) -> Fetched:
    # The rest of the chat waits for this, so all files and attempts share one deadline.
    deadline = trio.current_time() + timing.transfer
    fetched = Fetched()
    for file in files:
        if file.size > limits.DOWNLOAD_BYTES:
            fetched.miss(file.name, TOO_LARGE)
        elif not fetched.has_room(file.size):
            fetched.miss(file.name, NO_ROOM)
        elif (content := await _download(file, api, timing, deadline)) is None:
            fetched.miss(file.name, LOST)
        else:
            fetched.add(file.name, file.media_type, content)
    return fetched


async def _download(file: Attached, api: BotApi, timing: limits.Timing, deadline: float) -> bytes | None:
    with trio.move_on_at(deadline):
        for attempt in range(limits.DOWNLOAD_ATTEMPTS):
            await trio.sleep(attempt * timing.retry)
            try:
                return await api.download(file.file_id)
            except Rejected as rejection:
                await trio.sleep(rejection.retry_after or 0)
            except TelegramError:
                continue
    return None
