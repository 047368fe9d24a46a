"""`chat.*` and `turns.*`."""

from turnkeep.actors.api.turn import Outcome, Turn
from turnkeep.channels.control.protocol import methods, results
from turnkeep.channels.control.server import views
from turnkeep.channels.control.server.attachments import to_block
from turnkeep.channels.control.server.peer import Peer
from turnkeep.channels.control.server.subscriptions import Subscription
from turnkeep.channels.control.server.timeline import read_timeline


async def send(peer: Peer, request: methods.ChatSend) -> results.Sent:
    session = peer.session(request.key)
    attachments = [await to_block(attachment) for attachment in request.attachments]
    subscription = None
    if request.subscribe:
        subscription = await peer.subscriptions.follow(session, None, asked_for=False)

    turn = await session.send(
        request.message,
        id=request.idempotency_key,
        attachments=attachments,
        sender=request.sender,
        queue=request.queue_mode,
    )
    if subscription:
        await _see_to_its_end(peer, turn, subscription)
    return results.Sent(key=session.key, turn_id=turn.id, duplicate=turn.duplicate)


async def _see_to_its_end(peer: Peer, turn: Turn, subscription: Subscription) -> None:
    """A turn that is sent again may have settled before this subscription began."""
    key = turn.session_key
    settlement = await peer.core.journal.settlement(key, turn.id) if turn.duplicate else None
    if settlement is None:
        subscription.turns.add(turn.id)
        return

    missed = settlement[0] <= subscription.start and turn.id not in subscription.retold
    if missed and (message := (await turn.wait()).message):
        subscription.retold.add(turn.id)
        peer.subscriptions.emit_after_answer(key, views.ending(key, turn.id, views.message(message)))


async def abort(peer: Peer, request: methods.ChatAbort) -> results.Aborted:
    aborted = await peer.session(request.key).abort(request.turn_id, id=request.idempotency_key)
    return results.Aborted(aborted=aborted)


async def inject(peer: Peer, request: methods.ChatInject) -> results.Injected:
    session = peer.session(request.key)
    seq = await session.inject(request.message, label=request.label or "note", id=request.idempotency_key)
    return results.Injected(seq=seq)


async def wait(peer: Peer, request: methods.TurnsWait) -> results.Settled:
    return settled(request.turn_id, await peer.session(request.key).turn(request.turn_id).wait())


def settled(turn_id: str, outcome: Outcome) -> results.Settled:
    seq = outcome.message.seq if outcome.message else 0
    return results.Settled(
        turn_id=turn_id, status=outcome.status, text=outcome.text, seq=seq, full_text=outcome.full_text
    )


async def list_turns(peer: Peer, request: methods.TurnsList) -> results.Turns:
    statuses = peer.statuses(request.key)
    return results.Turns(turns=[turn async for status in statuses for turn in views.open_turns(status)])


async def timeline(peer: Peer, request: methods.TurnsTimeline) -> results.Timeline:
    turn = peer.session(request.key).turn(request.turn_id)
    return await read_timeline(peer.core, turn.session_key, turn.id)
