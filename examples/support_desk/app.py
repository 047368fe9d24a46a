"""The desk's HTTP side, for customers, staff and the warehouse.

    pip install fastapi uvicorn
    export STAFF_TOKEN=s3cret WAREHOUSE_TOKEN=w4rehouse
    uvicorn examples.support_desk.app:app
    curl localhost:8000/books/customer-1/messages --json '{"id": "m1", "text": "call to_billing {}"}'
    curl localhost:8000/books/customer-1/messages/m1

Set BOOKS_MODEL and BIKES_MODEL for real models. Customers are not signed in here: add your own sign-in.
"""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

import turnkeep
import turnkeep.aio
from examples.support_desk import desk


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with turnkeep.aio.open_runtime(store="desk.db", agent=desk.choose) as app.state.runtime:
        yield


app = FastAPI(lifespan=lifespan)


def session_of(shop: str, customer: str) -> turnkeep.aio.Session:
    if shop not in desk.SHOPS or ":" in customer:
        raise HTTPException(404)
    return app.state.runtime.session(f"{shop}:{customer}")


def token_in(variable: str) -> Any:
    def check(authorization: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {os.environ[variable]}".encode()):
            raise HTTPException(401)

    return Depends(check)


Session = Annotated[turnkeep.aio.Session, Depends(session_of)]
STAFF = [token_in("STAFF_TOKEN")]


class Question(BaseModel):
    id: str
    text: str


class Decision(BaseModel):
    decision: Literal["allow-once", "deny"]
    by: str
    reason: str = ""
    arguments: dict[str, Any] | None = None


@app.post("/{shop}/{customer}/messages", status_code=202)
async def send(shop: str, customer: str, question: Question, session: Session) -> None:
    metadata = {"shop": shop, "customer": customer}
    await session.send(question.text, id=question.id, metadata=metadata, privileged=False)


@app.get("/{shop}/{customer}/messages/{id}")
async def answer(id: str, session: Session) -> dict[str, object]:
    outcome = await session.turn(id).wait()
    return {"status": outcome.status, "text": outcome.full_text, "tokens": outcome.usage.total}


@app.get("/{shop}/{customer}/open", dependencies=STAFF)
async def what_is_open(session: Session) -> dict[str, object]:
    status = await session.status()
    return {
        "approvals": {approval.id: approval.arguments for approval in status.approvals},
        "waits": [wait.id for wait in status.waits],
    }


@app.post("/{shop}/{customer}/approvals/{id}", dependencies=STAFF)
async def decide(id: str, body: Decision, session: Session) -> None:
    await session.resolve(id, body.decision, arguments=body.arguments, reason=body.reason, by=body.by)


@app.post("/{shop}/{customer}/shipments/{id}", dependencies=[token_in("WAREHOUSE_TOKEN")])
async def shipped(id: str, body: dict[str, Any], session: Session) -> None:
    # The warehouse may deliver a webhook twice. Under one id, the second changes nothing.
    await session.complete(id, body, id=id)


@app.exception_handler(turnkeep.Refused)
async def refuse(request: Request, refusal: turnkeep.Refused) -> JSONResponse:
    status = 503 if refusal.retryable else 404 if refusal.code == "not_found" else 400
    return JSONResponse({"error": str(refusal)}, status_code=status)
