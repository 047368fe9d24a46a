"""Messages for tests of models, and a way to ask one."""

import base64

from turnkeep.actors.contracts.messages import File, Image, Message, Text
from turnkeep.actors.contracts.model import ModelRequest
from turnkeep.actors.models.conformance import PIXEL, WEATHER, user

IMAGE = Image("image/png", PIXEL)


def file(name, media_type, content):
    return File(name, media_type, base64.b64encode(content).decode())


PDF = file("report.pdf", "application/pdf", b"%PDF-1.7\n")


def assistant(*blocks, model=""):
    content = tuple(Text(block) if isinstance(block, str) else block for block in blocks)
    return Message("assistant", content, model=model)


def tool(call_id, text, *blocks, error=False):
    return Message("tool", (Text(text), *blocks), call_id=call_id, tool="weather", error=error)


async def ask(model, *messages, on_text=lambda text: None, tools=(WEATHER,), **fields):
    request = ModelRequest("Be brief.", messages or [user("Hi")], tools, **fields)
    return await model.complete(request, on_text)
