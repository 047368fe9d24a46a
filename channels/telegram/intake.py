"""Takes a batch of updates into the store. When `take` returns, each is stored or has been turned down."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

import trio
from attrs import Factory, define

from turnkeep.actors.api.core import core_of
from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.contracts.limits import QUOTE_CHARACTERS
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.actors.contracts.replies import Route
from turnkeep.actors.session.approvals import Resolve
from turnkeep.channels.request_order import RequestOrder
from turnkeep.channels.telegram import limits, log
from turnkeep.channels.telegram.access import Access
from turnkeep.channels.telegram.api import BotApi, Json
from turnkeep.channels.telegram.buttons import OUTCOMES, read_button
from turnkeep.channels.telegram.chats import Chats
from turnkeep.channels.telegram.downloads import Fetched, fetch
from turnkeep.channels.telegram.entities import head
from turnkeep.channels.telegram.places import Place
from turnkeep.channels.telegram.presence import Presence
from turnkeep.channels.telegram.settings import TelegramSettings
from turnkeep.channels.telegram.store_retries import StoreRetries
from turnkeep.channels.telegram.updates import (
    MALFORMED,
    Bot,
    Incoming,
    Press,
    Update,
    Upgrade,
    is_bare_command,
    read_update,
)

PREVIEW_UNITS = 40
BUTTON_ANSWER_UNITS = 200
WHOLE_QUOTE = "quoted-message.md"

Answers = dict[str, list[Incoming]]
"""What a chat must be told, and the messages that it is about."""


@define
class Intake:
    runtime: Runtime
    settings: TelegramSettings
    timing: limits.Timing
    bot: Bot
    api: BotApi
    chats: Chats
    access: Access
    retries: StoreRetries
    presence: Presence
    nursery: trio.Nursery
    _slots: trio.CapacityLimiter = Factory(lambda: trio.CapacityLimiter(limits.CHATS_AT_ONCE))
    _unfinished: dict[str, Incoming] = Factory(dict)
    """For an address, the last message that was taken, if more of it may come."""
    _digests: dict[str, int] = Factory(dict)
    """Of the latest messages that were taken. Telegram also reports edits to what a bot cannot see."""
    _enqueue_lock: trio.Lock = Factory(trio.Lock)
    _order: RequestOrder = Factory(RequestOrder)

    async def take(self, batch: list[Json]) -> None:
        """Chats and topics are handled concurrently. Each keeps its order, also across batches."""
        lines: defaultdict[str, list[Incoming | Press]] = defaultdict(list)
        async with trio.open_nursery() as nursery, self._enqueue_lock:
            for update in filter(None, map(self._read, batch)):
                if isinstance(update, Upgrade):
                    with suppress(Refused):
                        await self.retries.retry(update.place, partial(self.access.remember, update))
                else:
                    lines[update.place.address].append(update)

            for address, line in lines.items():
                earlier, done = self._order.last(address), self._order.join(address)
                nursery.start_soon(self._take_in_turn, line, earlier, done)

    def _read(self, raw: Json) -> Update | None:
        try:
            return read_update(raw, self.bot)
        except MALFORMED as error:
            log.warning("Skipped the malformed Telegram update %r: %r", raw.get("update_id"), error)
            return None

    async def _take_in_turn(
        self, line: list[Incoming | Press], earlier: trio.Event | None, done: trio.Event
    ) -> None:
        if earlier is not None:
            await earlier.wait()
        answers = await self._take_updates(line)
        self._order.leave(line[0].place.address, done)

        for answer, messages in answers.items():
            await self.chats.tell(messages[0].place, _about(answer, messages))

    async def _take_updates(self, line: list[Incoming | Press]) -> Answers:
        answers: Answers = defaultdict(list)
        async with self._slots:
            for item in _bundles(line):
                try:
                    if isinstance(item, Press):
                        await self._take_press(item)
                    else:
                        await self._take_bundle(item, answers)
                except Exception as error:
                    # If it stayed unconfirmed, Telegram would send it again for ever and block every chat.
                    log.error("A Telegram update could not be taken in: %s", self.api.describe(error))
                    if not isinstance(item, Press):
                        answers["Not taken in: the bot failed to read it."] += item

        return answers

    async def _take_bundle(self, bundle: list[Incoming], answers: Answers) -> None:
        """One message, or the parts of one."""
        first = bundle[0]
        if first.edited and self._digests.get(first.place.reply_to) == first.digest:
            return

        earlier = self._unfinished.get(first.place.address)
        late = earlier is not None and first.continues(earlier)
        needs_mention = first.place.in_group and self.settings.require_mention
        if needs_mention and not late and not any(message.addressed for message in bundle):
            return

        try:
            home = await self.retries.retry(first.place, partial(self.access.home, first.place, first.sender))
        except Refused as refusal:
            answers[f"Not taken in: {refusal}"] += bundle
            return

        if home is None:
            if advice := self.access.refusal(first.place, first.sender):
                self.nursery.start_soon(self.chats.tell, first.place, advice)
            return

        for message, fetched in zip(bundle, await self._fetch(bundle), strict=True):
            if fetched.missing:
                answers[f"I cannot read {_listed(fetched.missing)}."].append(message)
            try:
                store = partial(self._store, message, fetched, home, held=late or first.unfinished)
                await self.retries.retry(message.place, store)
            except Refused as refusal:
                answers[f"Not taken in: {refusal}"].append(message)

        self._note_end(bundle[-1])

    async def _fetch(self, bundle: list[Incoming]) -> list[Fetched]:
        """Each part of an album names the files of the message that it replies to. The first gets them."""
        results: list[Fetched] = []
        for index, message in enumerate(bundle):
            earlier = {file for part in bundle[:index] for file in part.files}
            files = [file for file in message.files if file not in earlier]
            fetched = await fetch(files, self.api, self.timing)
            if len(message.quote) > QUOTE_CHARACTERS:
                fetched.add(WHOLE_QUOTE, "text/markdown", message.quote.encode(errors="replace"))
            if message.unreadable:
                fetched.missing.append(message.unreadable)
            results.append(fetched)
        return results

    async def _store(self, message: Incoming, fetched: Fetched, home: Place, *, held: bool) -> None:
        text = message.text
        if not (text or fetched.attachments):
            return
        if fetched.missing and not is_bare_command(text):
            text = f"{text}\n[This came with {_listed(fetched.missing)}, which could not be read.]".lstrip()

        session = self.runtime.session(home.session_key(self.settings.agent))
        await session.send(
            text,
            id=message.id,
            attachments=fetched.attachments,
            sender=str(message.sender),
            quote=message.quote,
            route=Route(self.bot.channel, home.address, message.place.reply_to),
            privileged=self.access.trusts(message.sender),
            hold=self.timing.hold if held else 0.0,
        )
        self.presence.follow(session.key)

        self._digests[message.place.reply_to] = message.digest
        if len(self._digests) > limits.REMEMBERED_MESSAGES:
            del self._digests[next(iter(self._digests))]

    def _note_end(self, message: Incoming) -> None:
        self._unfinished.pop(message.place.address, None)
        if message.unfinished:
            self._unfinished[message.place.address] = message
        if len(self._unfinished) > limits.UPDATES_IN_A_POLL:
            del self._unfinished[next(iter(self._unfinished))]

    async def _take_press(self, press: Press) -> None:
        button = read_button(press.data)
        if button is None or not self.access.trusts(press.sender):
            answer = f"Only a user who is listed in allow may answer. Your id is {press.sender.id}."
            self._answer_press(press, answer if button else "This button does nothing.", spent=False)
            return

        async def resolve() -> None:
            home = await self.access.home(press.place, press.sender) or press.place
            session = self.runtime.session(home.session_key(self.settings.agent))
            request = Resolve(button[1], button[0], str(press.sender), in_chat=True)
            await core_of(session).ask(session.key, request, f"telegram:{press.id}")

        try:
            await self.retries.retry(press.place, resolve)
        except Refused as refusal:
            self._answer_press(press, str(refusal), spent=not refusal.retryable)
        else:
            self._answer_press(press, OUTCOMES[button[0]], spent=True)

    def _answer_press(self, press: Press, answer: str, *, spent: bool) -> None:
        toast = {"callback_query_id": press.id, "text": head(answer, BUTTON_ANSWER_UNITS)}
        self.nursery.start_soon(self.chats.best_effort, "answerCallbackQuery", toast)
        if spent:
            prompt = {"chat_id": press.place.chat, "message_id": press.place.message}
            self.nursery.start_soon(self.chats.best_effort, "editMessageReplyMarkup", prompt)


def _bundles(line: list[Incoming | Press]) -> list[list[Incoming] | Press]:
    """Puts the parts of each album or paste together."""
    items: list[list[Incoming] | Press] = []
    for update in line:
        if isinstance(update, Press):
            items.append(update)
        elif items and isinstance(items[-1], list) and update.continues(items[-1][-1]):
            items[-1].append(update)
        else:
            items.append([update])
    return items


def _listed(things: list[str]) -> str:
    return ", ".join(dict.fromkeys(things))


def _about(answer: str, messages: list[Incoming]) -> str:
    """Name the messages that an answer is about."""
    previews = [f'"{head(message.text, PREVIEW_UNITS)}"' for message in messages if message.text]
    return f"{answer}\n({', '.join(previews)})" if previews else answer
