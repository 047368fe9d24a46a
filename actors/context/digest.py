"""Accounts of a conversation that need no model: its transcript, and a digest of where it stands."""

from collections.abc import Sequence

from turnkeep.actors.context.view import SUMMARY_HEADING
from turnkeep.actors.contracts.messages import Message
from turnkeep.actors.contracts.text import cut

LINE_CHARACTERS = 2_000
LOOKED_BACK = 200


def transcript(messages: Sequence[Message], characters: int, longest_line: int = LINE_CHARACTERS) -> str:
    """The opening, which is the task or an earlier summary, and as much of the end as fits."""
    if not messages:
        return ""

    opening = _line(messages[0], characters // 3)
    room = characters - len(opening)
    lines = []

    for index in reversed(range(1, len(messages))):
        line = _line(messages[index], min(longest_line, characters // 4))
        room -= len(line) + 1
        if room < 0:
            lines.append(f"[{index:,} messages left out]")
            break
        lines.append(line)

    return "\n".join([opening, *reversed(lines)])


def digest(messages: Sequence[Message], characters: int) -> str:
    """The latest request, whether it was answered, results of jobs, and the last exchanges."""
    recent = messages[-LOOKED_BACK:]
    requests = [message for message in recent if message.role == "user"]
    results = [message for message in recent if message.label == "job"]
    endings = [message for message in recent if message.settles and message.label != "silent"]
    notices = [message for message in endings[-3:] if message.label == "notice"]
    part = characters // 6

    sections = []
    if requests:
        sections.append(f"The latest request: {cut(requests[-1].text, part)}")
    if notices:
        sections.append(f"Unfinished: {cut(notices[-1].text, part)}")
    sections += [cut(result.text, part * 2 // len(results[-3:])) for result in results[-3:]]

    room = characters - sum(map(len, sections))
    spoken = [message for message in (*messages[:1], *messages[1:][-LOOKED_BACK:]) if _said(message)]
    sections.append(f"The exchanges:\n{transcript(spoken, max(room, part), 500)}")
    return "\n\n".join(sections)


def _said(message: Message) -> bool:
    return message.role != "tool" and message.label not in ("job", "silent")


def _line(message: Message, limit: int) -> str:
    calls = "".join(f" [calls {call.name} {call.arguments[:300]}]" for call in message.calls)
    speaker = message.label or message.tool or message.role
    return f"{speaker}: {cut(message.text.removeprefix(SUMMARY_HEADING) + calls, limit)}"
