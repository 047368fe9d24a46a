"""Who may talk to the bot, and which session a chat has."""

import trio

from turnkeep.actors.api.runtime import Runtime
from turnkeep.channels.telegram import limits, log
from turnkeep.channels.telegram.places import GENERAL_TOPIC, Place
from turnkeep.channels.telegram.settings import TelegramSettings
from turnkeep.channels.telegram.updates import Sender, Upgrade

FORMER_CHAT = "telegram.former_chat"
"""A note under a supergroup's key: the id that it had as a group."""


class Access:
    def __init__(self, runtime: Runtime, settings: TelegramSettings, timing: limits.Timing) -> None:
        self._runtime = runtime
        self._agent = settings.agent
        self._allowed = frozenset(settings.allow)
        self._timing = timing
        self._refused_at: dict[tuple[int, int | None], float] = {}

    def trusts(self, sender: Sender) -> bool:
        """Whether the sender may approve and reset. Being in a listed group is not enough."""
        return sender.id in self._allowed

    async def home(self, place: Place, sender: Sender) -> Place | None:
        """The place whose session a message belongs to, or None if the sender is not let in."""
        former = await self._former_chat(place)
        if not (self.trusts(sender) or place.chat in self._allowed or former in self._allowed):
            return None
        return Place(former) if former and place.topic in (None, GENERAL_TOPIC) else place

    async def remember(self, upgrade: Upgrade) -> None:
        """A stranger's group leaves nothing in the store."""
        old = self._runtime.session(Place(upgrade.old_chat).session_key(self._agent))
        if upgrade.old_chat in self._allowed or (await old.status()).updated:
            new = self._runtime.session(upgrade.place.session_key(self._agent))
            await new.set_note(FORMER_CHAT, str(upgrade.old_chat))

    def refusal(self, place: Place, sender: Sender) -> str | None:
        """What to tell a stranger. None if they were told lately, or too many others were."""
        now = trio.current_time()
        recent = {who: at for who, at in self._refused_at.items() if now - at < self._timing.refusal}
        if (place.chat, sender.id) in recent or len(recent) >= limits.REFUSALS_AT_ONCE:
            return None
        self._refused_at = recent | {(place.chat, sender.id): now}

        ids = [f"the user id {sender.id}"] if sender.id else []
        ids += [f"the chat id {place.chat} (for everyone in that group)"] if place.in_group else []
        advice = f"add {' or '.join(ids)} to allow under [telegram] in the configuration"
        log.warning("Refused a Telegram message from %r. To let it in, %s.", sender.name, advice)
        return f"This bot is private. To let you in, its owner can {advice}."

    async def _former_chat(self, place: Place) -> int | None:
        if not place.in_group:
            return None
        note = await self._runtime.session(Place(place.chat).session_key(self._agent)).get_note(FORMER_CHAT)
        return int(note) if note else None
