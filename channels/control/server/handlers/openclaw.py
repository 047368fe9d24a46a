"""What OpenClaw's clients call and expect, in terms of the channel's own methods."""

import math
import time
from functools import cache

import trio

from turnkeep.actors.contracts.refusal import Refused
from turnkeep.channels.control.protocol import methods, results
from turnkeep.channels.control.server.handlers import chat
from turnkeep.channels.control.server.peer import Peer
from turnkeep.channels.control.settings import Token


@cache
def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("turnkeep")
    except metadata.PackageNotFoundError:
        return "unknown"


def milliseconds_since(started: float) -> int:
    return int((time.monotonic() - started) * 1000)


def snapshot(started: float) -> results.Snapshot:
    versions = {"presence": 0, "health": 0}
    return results.Snapshot(
        presence=[], health={}, state_version=versions, uptime_ms=milliseconds_since(started)
    )


def scopes(token: Token) -> list[str]:
    granted = {
        "operator.read": True,
        "operator.write": not token.read_only,
        "operator.approvals": token.privileged and not token.read_only,
    }
    return [name for name, is_granted in granted.items() if is_granted]


async def status(peer: Peer, request: methods.Status) -> results.GatewayStatus:
    uptime = milliseconds_since(peer.started)
    return results.GatewayStatus(ok=not peer.readiness.problem(), version=version(), uptime_ms=uptime)


async def subscribe(peer: Peer, request: methods.MessagesSubscribe) -> results.MessagesSubscribed:
    session = peer.session(request.key)
    subscription = await peer.subscriptions.follow(session, None, asked_for=True)
    subscription.wants_messages = True
    return results.MessagesSubscribed(key=session.key, subscribed=True)


async def unsubscribe(peer: Peer, request: methods.MessagesUnsubscribe) -> results.MessagesSubscribed:
    key = peer.session(request.key).key
    peer.subscriptions.leave(key)
    return results.MessagesSubscribed(key=key, subscribed=False)


async def send(peer: Peer, request: methods.AgentSend) -> results.AgentRun:
    message = methods.ChatSend(
        key=request.key,
        message=request.message,
        attachments=request.attachments,
        idempotency_key=request.idempotency_key,
    )
    sent = await chat.send(peer, message)
    return results.AgentRun(key=sent.key, turn_id=sent.turn_id, status="accepted")


async def wait(peer: Peer, request: methods.AgentWait) -> results.AgentRun:
    key = peer.sent.get((peer.token.prefix, request.turn_id)) if request.key is None else request.key
    if key is None:
        raise Refused(
            f"This gateway does not remember {request.turn_id[:100]!r}. Give its `sessionKey`.", "not_found"
        )
    if request.timeout_ms < 0:
        raise Refused(f"`timeoutMs` is {request.timeout_ms}. Give 0 or more.")

    # The time counts only for a turn that is open, so 0 asks whether it has settled.
    turn = peer.session(key).turn(request.turn_id)
    is_open = (await peer.core.state(key)).is_open(turn.id)
    with trio.move_on_after(request.timeout_ms / 1000 if is_open else math.inf):
        outcome = await turn.wait()
        is_answered = outcome.status == "answered"
        return results.AgentRun(
            key=key,
            turn_id=turn.id,
            status="ok" if is_answered else "error",
            ended_at=int(outcome.message.at * 1000) if outcome.message else None,
            result=results.Payloads(payloads=[results.Payload(text=outcome.full_text)])
            if is_answered
            else None,
            error="" if is_answered else outcome.text,
        )
    return results.AgentRun(key=key, turn_id=turn.id, status="timeout")
