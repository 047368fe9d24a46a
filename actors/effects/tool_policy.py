"""Checks a model's tool call before it is committed, so that an approval shows exactly what will run."""

import json
from collections.abc import Mapping
from typing import Any

from attrs import evolve

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.hooks import ToolEvent
from turnkeep.actors.contracts.messages import ToolCall
from turnkeep.actors.contracts.model import ModelReply
from turnkeep.actors.contracts.text import preview
from turnkeep.actors.contracts.tool import Tool, ToolError
from turnkeep.actors.effects.hooks import call_hook
from turnkeep.actors.effects.scope import Scope, event_fields
from turnkeep.actors.kernel.logs import describe, log_fault
from turnkeep.actors.session.draft import derive_id
from turnkeep.actors.session.runs import Run
from turnkeep.actors.session.tool_calls import CUT_OFF, Call
from turnkeep.actors.session.tool_loop import CheckedCall
from turnkeep.storage.depth import nests_deeper

_canonical = json.JSONEncoder(ensure_ascii=False).encode


async def check_calls(
    scope: Scope, run: Run, tools: Mapping[str, Tool], reply: ModelReply
) -> tuple[CheckedCall, ...]:
    requested = [block for block in reply.content if isinstance(block, ToolCall)]
    cut_off = reply.content[-1] if reply.truncated and requested else None
    return tuple(
        [
            await _check(scope, run, tools, index, request, is_cut_off=request is cut_off)
            for index, request in enumerate(requested)
        ]
    )


async def _check(
    scope: Scope, run: Run, tools: Mapping[str, Tool], index: int, request: ToolCall, *, is_cut_off: bool
) -> CheckedCall:
    call = Call(derive_id(run.id, run.loop.ticket, index), request.id, request.name, "{}")
    try:
        if is_cut_off:
            raise ToolError(CUT_OFF)
        if index >= limits.CALLS_IN_A_STEP:
            raise ToolError(
                f"At most {limits.CALLS_IN_A_STEP} calls can be made at once. This one was not run."
            )
        tool = allowed_tool(scope, tools, request.name)
        arguments = _parse(request.arguments)
        _refuse_secrets(scope, arguments)
        if scope.agent.hooks:
            arguments = await _ask_hooks(scope, run, call, arguments)
    except ToolError as error:
        return CheckedCall(call, refusal=scope.services.secrets.scrub(str(error)) or "This call was blocked.")

    call = evolve(call, arguments=_canonical(arguments), repeatable=tool.repeatable)
    return CheckedCall(call, ask=scope.agent.policy_for(tool) == "ask")


def allowed_tool(scope: Scope, tools: Mapping[str, Tool], name: str) -> Tool:
    if name not in tools:
        names = ", ".join(other for other, tool in tools.items() if scope.agent.policy_for(tool) != "deny")
        raise ToolError(f"Unknown tool {preview(name)!r}. The tools are: {names or 'none'}.")
    if scope.agent.policy_for(tools[name]) == "deny":
        raise ToolError(f"The tool {name} is denied by policy in this session. It was not run.")
    return tools[name]


def _parse(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Make the call again.") from None

    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object. Make the call again.")
    if nests_deeper(arguments, limits.JSON_DEPTH):
        raise ToolError(f"The arguments are nested more than {limits.JSON_DEPTH} deep.")
    return arguments


def _refuse_secrets(scope: Scope, arguments: dict[str, Any]) -> None:
    """Arguments are stored before the call runs. A secret cannot be, and a call never runs altered."""
    secrets = scope.services.secrets
    if secrets.values and secrets.scrub(text := _canonical(arguments)) != text:
        raise ToolError("The arguments hold one of the gateway's secrets, so this call was not run.")


async def _ask_hooks(scope: Scope, run: Run, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
    """A hook here may be a guard, so one that fails blocks the call."""
    secrets = scope.services.secrets
    for hook in scope.agent.hooks_for("before_tool_call"):
        fields = event_fields(scope, call.id)
        event = ToolEvent(tool=call.tool, arguments=arguments, sender=sender_of(run), **fields)
        try:
            changed = await call_hook(scope, hook, event)
            if changed is not None and not isinstance(changed, Mapping):
                raise TypeError("return a dict of arguments or None, or raise ToolError to block the call")
            arguments = _parse(_canonical(dict(arguments if changed is None else changed)))
            _refuse_secrets(scope, arguments)
        except ToolError:
            raise
        except (Exception, SystemExit) as error:
            log_fault(f"The hook {hook.name} failed", scope.key, error, secrets)
            raise ToolError(
                f"This call was blocked, because a hook failed: {describe(error, secrets)}"
            ) from None

    return arguments


def sender_of(run: Run) -> str:
    return next((turn.sender for turn in reversed(run.turns) if turn.source == "user"), "")
