"""What an operator's question costs among sessions that each have a timer, and nothing else."""

import secrets
import time

import turnkeep
from benchmarks.meters import Figures
from benchmarks.overload.copies import store_copies
from benchmarks.overload.stage import Stage
from benchmarks.script import expect, session_keys
from turnkeep.channels.control.server.listener import open_control
from turnkeep.channels.control.settings import ControlSettings
from turnkeep.client import connect, methods

SESSIONS = 100_000
RESETS_WHEN_IDLE = turnkeep.Settings(reset_idle=86_400)


async def store_idle(stage: Stage) -> Figures:
    async def talk(chat: turnkeep.Session) -> None:
        await (await chat.send("Hello")).wait()

    await store_copies(stage, session_keys(stage.count(SESSIONS)), talk, settings=RESETS_WHEN_IDLE)
    return {"sessions": stage.count(SESSIONS)}


async def approvals(stage: Stage) -> Figures:
    """The client is in this process too, and its share is counted."""
    token = secrets.token_hex(16)
    async with (
        stage.open(settings=RESETS_WHEN_IDLE) as runtime,
        open_control(runtime, ControlSettings(token=token, port=0)) as control,
        connect(control.url, token=token) as client,
    ):
        expect(len(await runtime.sessions(active=True, limit=2)), 2, "The sessions with a timer")
        began = time.process_time()
        listed = await client.call(methods.ApprovalsList())
        took = time.process_time() - began

    expect(list(listed.approvals), [], "The approvals")
    return {"cpu_ms": took * 1000}
