"""A FastAPI app that streams an agent's replies as server-sent events.

    pip install fastapi uvicorn
    uvicorn --app-dir examples fastapi_app:app
    curl -N localhost:8000/chats/42 --json '{"id": "m1", "text": "Hello"}'

A client that loses its connection posts the same id again, and gets the rest of the same reply. The run does
not depend on the request, or even on this process. Any caller can use any chat: add your own sign-in.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

import turnkeep
import turnkeep.aio


@turnkeep.tool(repeatable=True)
async def order_status(number: int) -> str:
    """Where an order is."""
    # This is the app's own loop, so its connection pools and clients work here.
    await asyncio.sleep(0.1)
    return f"Order {number} left the warehouse this morning."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    model = os.environ.get("MODEL", "demo")
    async with turnkeep.aio.open_runtime(store="state.db", model=model, tools=[order_status]) as runtime:
        app.state.runtime = runtime
        yield


app = FastAPI(lifespan=lifespan)


class Question(BaseModel):
    id: str
    text: str


@app.post("/chats/{chat}")
async def ask(chat: str, question: Question) -> StreamingResponse:
    session = app.state.runtime.session(f"web:{chat}")

    # The message is stored before the response starts, so status 200 means that it will be answered.
    # Without privilege, a customer cannot approve a tool call by typing /approve.
    turn = await session.send(question.text, id=question.id, privileged=False)
    return StreamingResponse(reply(session, turn), media_type="text/event-stream")


async def reply(session: turnkeep.aio.Session, turn: turnkeep.aio.Turn) -> AsyncIterator[str]:
    async with session.watch() as events:
        # A watcher starts with the text so far. But the turn may have settled already.
        if any(waiting.id == turn.id for waiting in (await session.status()).turns):
            async for event in events:
                if isinstance(event, turnkeep.Delta) and event.turn == turn.id:
                    yield server_sent("delta", text=event.text, replace=event.replace)
                elif isinstance(event, turnkeep.Message) and turn.id in event.settles:
                    break

    outcome = await turn.wait()
    yield server_sent(outcome.status, text=outcome.full_text)


def server_sent(event: str, **data: object) -> str:
    return f"event: {event}\ndata: {json.dumps(data)}\n\n"


@app.exception_handler(turnkeep.Refused)
async def refuse(request: Request, refusal: turnkeep.Refused) -> JSONResponse:
    return JSONResponse({"error": str(refusal)}, status_code=503 if refusal.retryable else 400)
