"""How large a message is to a model, and how to make it smaller."""

import json

from attrs import evolve

from turnkeep.actors.contracts.messages import Block, File, Image, Message, Text, Thinking, ToolCall
from turnkeep.actors.contracts.text import cut
from turnkeep.actors.session.blobs import FileStub, ImageStub, TextStub, size_of

CHARACTERS_IN_A_TOKEN = 4
MESSAGE_TOKENS = 8
IMAGE_TOKENS = 1_500
BASE64_IN_A_DOCUMENT_TOKEN = 40
MOST_DOCUMENT_TOKENS = 20_000

WITHHELD = "[This content was withheld. Do not try to get it again.]"


def tokens_in(message: Message) -> int:
    """An estimate. When it is too low, the provider's overflow error corrects it."""
    total = MESSAGE_TOKENS
    for block in message.content:
        total += _block_tokens(block)
    return total


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "replace")) * 4 // 3
    return size // CHARACTERS_IN_A_TOKEN


def _block_tokens(block: Block) -> int:
    match block:
        case Text(text) | Thinking(text) | ToolCall(arguments=text):
            return text_tokens(text)
        case Image():
            return IMAGE_TOKENS
        case File():
            return min(size_of(block) // BASE64_IN_A_DOCUMENT_TOKEN, MOST_DOCUMENT_TOKENS)


def excerpt(message: Message, limit: int, *, attachments: bool = True) -> Message:
    """The same message if its text fits `limit` characters. Otherwise one that says how to read the rest."""
    size = sum([len(block.text) for block in message.content if isinstance(block, Text)])
    if size <= limit and attachments:
        return message

    advice = f" The `recall` tool reads them: seq={message.seq}." if message.seq else ""
    blocks = [block if attachments else _shrunk(block, limit) for block in message.content]
    if size > limit:
        unseen = sum(block.size - len(block.text) for block in blocks if isinstance(block, TextStub))
        others = [block for block in blocks if not isinstance(block, Text)]
        before = [block for block in others if isinstance(block, Thinking)]
        after = [block for block in others if not isinstance(block, Thinking)]
        blocks = [*before, Text(cut(message.text, limit, advice, unseen)), *after]

    return message if tuple(blocks) == message.content else evolve(message, content=tuple(blocks), native="")


def without_stubs(message: Message) -> Message:
    blocks = [
        _mention(block) if isinstance(block, ImageStub | FileStub) else block for block in message.content
    ]
    return evolve(message, content=tuple(blocks), native="")


def _mention(block: Image | File) -> Text:
    return Text(f"[An attachment ({block.media_type}) was left out to make room.]")


def placeholder(message: Message) -> Message:
    """Nothing of its content. Calls keep their ids and names, so that their results still pair up."""
    calls = [ToolCall(call.id, call.name, "{}") for call in message.calls]
    return evolve(message, content=(Text(WITHHELD), *calls), quote="", sender="", earlier="", native="")


def _shrunk(block: Block, limit: int) -> Block:
    """Thinking stays whole, because its signature covers it."""
    if _block_tokens(block) * CHARACTERS_IN_A_TOKEN <= limit:
        return block

    match block:
        case Image() | File():
            return _mention(block)
        case ToolCall():
            return evolve(block, arguments=json.dumps({"left_out": block.arguments[: limit // 2]}))
        case _:
            return block
