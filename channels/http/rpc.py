"""`POST /rpc/METHOD`: the control channel's methods."""

from contextlib import nullcontext

from turnkeep.channels.control.protocol.frames import Failure
from turnkeep.channels.control.protocol.methods import METHODS, Change
from turnkeep.channels.control.protocol.wire import from_json, to_json
from turnkeep.channels.control.server.dispatch import HANDLERS, carry_out
from turnkeep.channels.http.calls import Call
from turnkeep.channels.http.problems import Problem


async def call_method(call: Call, name: str) -> None:
    method = METHODS.get(name)
    if method is None or method not in HANDLERS:
        raise Problem("NOT_FOUND", f"There is no method {name[:100]!r} to call over HTTP.")
    call.require(method)

    request = from_json({"idempotencyKey": call.idempotency_key} | call.body, method)
    only_waits = HANDLERS[method][1] == "slow" and not isinstance(request, Change)
    async with call.exchange.while_connected() if only_waits else nullcontext():
        result = await carry_out(call.peer, request)

    if isinstance(result, Failure):
        raise Problem(result.code, result.message)
    await call.exchange.send_json(to_json(result))
