"""Clients that others wrote, pointed at a port."""

import json
import shutil
import subprocess
from contextlib import asynccontextmanager

import httpx2
import openai
import trio

from tests.support.control import TOKEN
from tests.support.node import SCRIPTS, give_up

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE_URL = f"data:image/png;base64,{PIXEL}"


def sdk(port, token=TOKEN, *, path="", **options):
    """It checks each answer and event against OpenAI's own types."""
    return openai.AsyncOpenAI(
        base_url=f"http://127.0.0.1:{port}{path}/v1",
        api_key=token,
        http_client=httpx2.AsyncClient(trust_env=False, verify=False, timeout=60),
        _strict_response_validation=True,
        **options,
    )


def plain(port, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, verify=False, timeout=60
    )


def curl(port, path, *options, token):
    """A running curl, whose output is the body."""
    program = shutil.which("curl") or give_up("curl is not installed.")
    common = ["-q", "-sSN", "--noproxy", "*", "-H", f"Authorization: Bearer {token}"]
    command = [program, *common, *options, f"http://127.0.0.1:{port}{path}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def events_in(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


async def events_until(stream, kind):
    events = []
    while not events or events[-1].type != kind:
        events.append(await anext(stream))
    return events


def deltas(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


async def said(runtime, key):
    return [(message.role, message.text) for message in (await runtime.session(key).history()).messages]


class UseChat:
    def __init__(self, process):
        self._process = process
        self._unread = b""

    async def begin(self, command, **options):
        await self._process.stdin.send_all(json.dumps([command, options]).encode() + b"\n")

    async def until_shown(self, text):
        while not (await self._read()).get("shown", "").startswith(text):
            pass

    async def end(self):
        """The chat's status, its error and its messages."""
        while "status" not in (state := await self._read()):
            pass
        return state

    async def do(self, command, **options):
        await self.begin(command, **options)
        return await self.end()

    async def _read(self):
        while b"\n" not in self._unread:
            with trio.fail_after(60):
                data = await self._process.stdout.receive_some()
            assert data, "Node has ended."
            self._unread += data
        line, self._unread = self._unread.split(b"\n", 1)
        return json.loads(line)


@asynccontextmanager
async def use_chat(node, port, id="chat", token=TOKEN):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await trio.lowlevel.open_process([node, SCRIPTS / "chat.js"], **pipes)
    try:
        chat = UseChat(process)
        await chat.do("open", id=id, url=f"http://127.0.0.1:{port}", token=token)
        yield chat
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


def texts_of(state):
    return ["".join(part.get("text", "") for part in message["parts"]) for message in state["messages"]]
