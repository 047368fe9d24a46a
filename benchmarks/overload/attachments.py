"""Memory for large attachments. Each kind of read has a process of its own, and so a peak of its own."""

import base64
from random import Random

import turnkeep
from benchmarks.meters import Figures
from benchmarks.overload.stage import Model, Stage, is_answered, peak_mb
from benchmarks.script import expect

FILES, FILE_BYTES = 12, 24 * 10**6
PHOTOS, PHOTO_BYTES = 50, 3 * 10**6


def _data(stage: Stage, number: int, size: int) -> str:
    """Random, so that no store can compress it."""
    return base64.b64encode(Random(number).randbytes(round(size * min(stage.scale, 1)))).decode()


def _file(stage: Stage, number: int) -> turnkeep.File:
    return turnkeep.File(f"{number}.bin", "application/octet-stream", _data(stage, number, FILE_BYTES))


async def _send(runtime: turnkeep.Runtime, attachment: turnkeep.File | turnkeep.Image) -> None:
    turn = await runtime.session("chat").send("Look at this", attachments=[attachment])
    expect(await is_answered(turn), True, "Whether the turn was answered")


async def send_files(stage: Stage) -> Figures:
    async with stage.open() as runtime:
        for number in range(stage.count(FILES)):
            await _send(runtime, _file(stage, number))
    return {"files": stage.count(FILES), "send_mb": peak_mb()}


async def history(stage: Stage) -> Figures:
    """The latest message is a short reply. A whole page has attachments."""
    async with stage.open() as runtime:
        await runtime.session("chat").history(limit=1)
        latest = peak_mb()
        await runtime.session("chat").history()
    return {"latest_mb": latest, "page_mb": peak_mb()}


async def fork(stage: Stage) -> Figures:
    async with stage.open() as runtime:
        copy = await runtime.session("chat").fork("copy")
        peak, whole = peak_mb(), 0
        async for message in copy.messages():
            whole += message.role == "user" and message.content[-1] == _file(stage, whole)
    return {"fork_mb": peak, "forked": whole}


class _WeighsRequests(Model):
    largest = 0

    def answer(self, request: turnkeep.ModelRequest) -> turnkeep.Text | turnkeep.ToolCall:
        blocks = [block for message in request.messages for block in message.content]
        self.largest = max(self.largest, sum(len(getattr(block, "data", "")) for block in blocks))
        return super().answer(request)


async def send_photos(stage: Stage) -> Figures:
    model = _WeighsRequests()
    async with stage.open(model=model) as runtime:
        for number in range(stage.count(PHOTOS)):
            await _send(runtime, turnkeep.Image("image/jpeg", _data(stage, number, PHOTO_BYTES)))
    return {"photos": stage.count(PHOTOS), "request_mb": model.largest / 1e6, "send_mb": peak_mb()}


async def search(stage: Stage) -> Figures:
    async with stage.open() as runtime:
        hits = await runtime.search("look", limit=PHOTOS)
    return {"hits": len(hits), "search_mb": peak_mb()}
