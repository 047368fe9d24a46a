"""One tool call."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from attrs import field, frozen

from turnkeep.actors.contracts import limits
from turnkeep.actors.contracts.hooks import ToolEvent
from turnkeep.actors.contracts.json_values import to_json
from turnkeep.actors.contracts.messages import Block, File, Image, Text, is_well_formed
from turnkeep.actors.contracts.secrets import Secrets, without_url_passwords
from turnkeep.actors.contracts.streams import ToolOutput
from turnkeep.actors.contracts.text import cut
from turnkeep.actors.contracts.tool import ToolContext, ToolError
from turnkeep.actors.effects.hooks import text_from
from turnkeep.actors.effects.model_calls import scrub_block
from turnkeep.actors.effects.queues import recorded
from turnkeep.actors.effects.scope import Scope, event_fields, workspace_of
from turnkeep.actors.effects.tool_policy import allowed_tool, sender_of
from turnkeep.actors.kernel.behaviour import Request
from turnkeep.actors.kernel.logs import describe, detail, log
from turnkeep.actors.session.tool_calls import Call, Emitted, ToolFinished
from turnkeep.actors.tools.user_functions import CALLER, Caller


@frozen
class SessionContext(ToolContext):
    """The context that every tool gets. Only the session's own tools know that it has more."""

    scope: Scope = field(repr=False)


async def call_tool(scope: Scope, call: Call) -> ToolFinished:
    run, secrets = scope.run, scope.services.secrets
    emit = emitter(scope, call.ticket, run.turns[0].id, call.id)
    context = SessionContext(call.id, scope.key, sender_of(run), lambda: workspace_of(scope), emit, scope)
    arguments = json.loads(call.arguments)

    CALLER.set(Caller(f"tool {call.tool}", lambda: recorded(scope, call.ticket, "a thread")))

    try:
        result = await allowed_tool(scope, scope.agent.current_tools(), call.tool).invoke(arguments, context)
        if isinstance(result, Request):
            return ToolFinished(call.ticket, request=result)
        content, failed = _as_content(result, secrets), False
    except ToolError as error:
        content, failed = (Text(without_url_passwords(str(error))),), True
    except (Exception, SystemExit) as error:
        log.warning("The tool %s failed in session %r: %r", call.tool, scope.key, detail(error, secrets))
        content, failed = (Text(describe(error, secrets)),), True

    content = tuple([scrub_block(block, secrets) for block in content])
    if scope.agent.hooks:
        content = await _after_hooks(scope, context, call, content, failed)
    return ToolFinished(call.ticket, content, failed)


async def _after_hooks(
    scope: Scope, context: ToolContext, call: Call, content: tuple[Block, ...], failed: bool
) -> tuple[Block, ...]:
    """Each hook sees what the one before it left, so that none undoes another's redaction."""
    for hook in scope.agent.hooks_for("after_tool_call"):
        event = ToolEvent(
            tool=call.tool,
            arguments=json.loads(call.arguments),
            sender=context.sender,
            result="\n".join(block.text for block in content if isinstance(block, Text)),
            error=failed,
            **event_fields(scope, call.id),
        )
        if text := await text_from(scope, hook, event):
            content = (Text(text), *(block for block in content if not isinstance(block, Text)))

    return content


def _as_content(result: object, secrets: Secrets) -> tuple[Block, ...]:
    def shortened(text: str) -> Text:
        # Scrubbed first, or the cut could leave half of a secret, which nothing recognises.
        return Text(cut(secrets.scrub(text), limits.TOOL_RESULT_CHARACTERS))

    items: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if items and all(isinstance(item, Text | Image | File) for item in items):
        if not all(map(is_well_formed, items)):
            raise TypeError("every field of a Text, Image or File is text, and data is base64")
        return tuple(shortened(item.text) if isinstance(item, Text) else item for item in items)

    if isinstance(result, bytes):
        text = result.decode("utf-8", "replace")
    elif isinstance(result, str):
        text = result
    else:
        text = "Done." if result is None else to_json(result)
    return (shortened(text),)


def emitter(scope: Scope, ticket: int, turn: str, id: str) -> Callable[[str], None]:
    tail = ""

    def emit(text: str) -> None:
        nonlocal tail
        text = scope.services.secrets.scrub(text)
        tail = scope.services.secrets.scrub(tail + text)[-limits.PARTIAL_OUTPUT_CHARACTERS :]
        scope.services.feed.show(scope.key, ToolOutput(turn, id, text))
        scope.actor.report_soon(ticket, Emitted(ticket, tail))

    return emit
