"""Pages of a session's log. They are read a little at a time, so huge messages never pile up in memory."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from turnkeep.actors.context.journal import Journal, erased_through
from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.messages import Entry, File, Image, Message
from turnkeep.actors.contracts.refusal import Refused
from turnkeep.channels.control.protocol import methods, records, results
from turnkeep.channels.control.server import views
from turnkeep.channels.control.server.peer import Peer

READ_AT_ONCE = 50


async def history(peer: Peer, request: methods.ChatHistory) -> results.History:
    key = peer.session(request.key).key
    page = await log(peer, views.copied(request, methods.SessionsLog, after=None), only=Message)
    messages = [entry for entry in page.entries if isinstance(entry, records.Message)]
    return views.copied(page, results.History, key=key, messages=messages)


async def log(peer: Peer, request: methods.SessionsLog, only: type[Entry] | None = None) -> results.Log:
    key, journal = peer.session(request.key).key, peer.core.journal
    state = await peer.core.state(key)
    first, last = await journal.span(key, state, request.generation)
    last = last if request.before is None else min(last, request.before - 1)

    if request.after is None:
        found, has_more = await _page(peer, _backwards(journal, key, first, last, only), request.limit)
        found.reverse()
    else:
        first = max(first, request.after + 1)
        found, has_more = await _page(peer, _forwards(journal, key, first, last), request.limit)

    generation = request.generation or state.generation
    return results.Log(entries=found, generation=generation, has_more=has_more, cursor=state.seq)


async def attachment(peer: Peer, request: methods.ChatAttachment) -> records.MediaBlock:
    key = peer.session(request.key).key
    kept = request.seq > erased_through(await peer.core.state(key))
    message = await peer.core.journal.message(key, request.seq) if kept else None

    block = dict(enumerate(message.content if message else ())).get(request.index)
    if not isinstance(block, Image | File):
        raise Refused(f"Message {request.seq} has no attachment at index {request.index}.", "not_found")
    return views.media(block, whole=True)


def page_size(limit: int) -> int:
    if limit < 1:
        raise Refused(f"The limit is {limit}. Give from 1 to {limits.HISTORY_PAGE:,}.")
    return min(limit, limits.HISTORY_PAGE)


async def _page(
    peer: Peer, entries: AsyncGenerator[Entry, None], limit: int
) -> tuple[list[records.Entry], bool]:
    """As many entries as fit, but at least one, and whether there are more."""
    page: list[records.Entry] = []
    limit, room = page_size(limit), peer.limits.page_bytes

    async with aclosing(entries):
        async for entry in entries:
            shown = views.entry(entry)
            room -= views.weight(shown)
            if len(page) == limit or (room < 0 and page):
                return page, True
            page.append(shown)

    return page, False


async def _backwards(
    journal: Journal, key: str, first: int, last: int, only: type[Entry] | None
) -> AsyncGenerator[Entry, None]:
    while last >= first:
        found = await journal.latest(key, after=first - 1, through=last, limit=READ_AT_ONCE, only=only)
        last = found[0].seq - 1 if len(found) == READ_AT_ONCE else 0
        for entry in reversed(found):
            yield entry


async def _forwards(journal: Journal, key: str, first: int, last: int) -> AsyncGenerator[Entry, None]:
    for after in range(first - 1, last, READ_AT_ONCE):
        through = min(after + READ_AT_ONCE, last)
        for entry in await journal.latest(key, after=after, through=through, limit=READ_AT_ONCE):
            yield entry
