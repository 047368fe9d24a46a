"""The agent that a gateway process serves. Its folder has a line in `log` for all that it has begun."""

import asyncio
import os
from pathlib import Path

from tests.gateway.adapters.script import Call, calls, driver, recite


def begin(name):
    """Whether this is the first time."""
    with Path("log").open("a") as log:
        print(name, file=log)
    return Path("log").read_text().split().count(name) == 1


async def mail() -> str:
    """Send the receipt."""
    begin("mail")
    return "Mailed."


async def charge() -> str:
    """Charge the card."""
    begin("charge")
    await asyncio.Event().wait()
    return "Charged."


async def refund() -> str:
    """Pay it back."""
    begin("refund")
    return "Refunded."


async def story(seen):
    yield "Once upon "
    if begin("story"):
        await asyncio.Event().wait()
    yield "a time."


SCRIPTS = {"Pay": calls(Call("mail"), Call("charge")), "Tell": story, "Refund": calls(Call("refund"))}


def script(seen):
    prompt = [each.text for each in seen if each.role == "user"][-1]
    return SCRIPTS.get(prompt, recite)(seen)


agent = driver(os.environ["FRAMEWORK"]).build(script, mail, charge, refund, approve=["refund"])
