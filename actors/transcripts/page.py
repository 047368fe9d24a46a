"""A message as Markdown, for people to read."""

from collections.abc import Iterator

from turnkeep.actors.contracts.messages import File, Image, Message, Text, Thinking, ToolCall
from turnkeep.storage.transcripts import markdown
from turnkeep.storage.transcripts.writer import iso_time


def as_markdown(message: Message) -> str:
    if not message.content:
        return ""
    return markdown.heading(2, _title(message)) + "".join(_pieces(message))


def _title(message: Message) -> str:
    match message.role:
        case "user":
            parts = ["User", message.sender]
        case "assistant":
            parts = ["Assistant", message.model]
        case "tool":
            parts = ["Tool error" if message.error else "Tool result", message.tool]
        case "system":
            parts = ["System", message.label]

    time = iso_time(message.at)[:19].replace("T", " ") + " UTC" if message.at else ""
    return " · ".join(filter(None, [*parts, time]))


def _pieces(message: Message) -> Iterator[str]:
    if message.quote:
        yield markdown.remark("In reply to:") + markdown.verbatim(message.quote)

    for block in message.content:
        match block:
            case Text(text) if message.role == "tool" or message.label == "shell":
                yield markdown.verbatim(text)
            case Text(text):
                yield markdown.prose(text)
            case Thinking(thinking, redacted=False) if thinking:
                yield markdown.remark("Thinking:") + markdown.verbatim(thinking)
            case Image(media_type):
                yield markdown.remark(f"Image ({media_type})")
            case File(name, media_type):
                yield markdown.remark(f"File: {name} ({media_type})")
            case ToolCall(_, name, arguments):
                yield markdown.remark(f"Calls {name}:") + markdown.verbatim(arguments, "json")
