"""A model behind an HTTP API."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import trio
from attrs import evolve

from turnkeep.actors.models.contract import ModelReply, ModelRequest
from turnkeep.actors.models.draft import Draft
from turnkeep.actors.models.endpoint import Endpoint, Reader
from turnkeep.actors.models.failures import Rejection
from turnkeep.actors.models.history import MAX_ATTACHMENTS, Audience
from turnkeep.actors.models.names import MISTRAL_CALL_ID

logger = logging.getLogger(__name__)

ABOUT_THE_REQUEST = re.compile(r"model|image", re.IGNORECASE)
ABOUT_TURNS = re.compile(r"must alternate|role 'user' after role 'tool'|successive user", re.IGNORECASE)
ABOUT_CALL_IDS = re.compile(r"tool call id.{0,200}(length (of )?9|9 char)", re.IGNORECASE)
ABOUT_TEXT_PARTS = re.compile(
    r"content.{0,60}(must be a|should be a valid|expected a) string", re.IGNORECASE | re.DOTALL
)
ABOUT_THINKING = re.compile(
    r"thinking.{0,3} block|`thinking`|block_binding|thinking-binding|signature"
    r"|reasoning_(content|details)|'reasoning'|encrypted.content|item with id 'rs_",
    re.IGNORECASE,
)
ABOUT_IMAGES = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
ABOUT_DOCUMENTS = re.compile(r"pdf|document|\bfile|content.{0,20}type|message format", re.IGNORECASE)

# One damaged attachment should not hide those that came after it.
FEWER_ATTACHMENTS = (4, 1, 0)

# The request for a longer history is written in a thread, so that other sessions go on meanwhile.
MOST_MESSAGES_ON_THE_LOOP = 1_000


class Dialect(Protocol):
    """How one provider writes a request and streams a reply."""

    def url(self, audience: Audience) -> str: ...

    def headers(self, audience: Audience) -> Mapping[str, str]: ...

    def body(self, request: ModelRequest, audience: Audience) -> bytes: ...

    def reader(self, draft: Draft) -> Reader: ...


class RemoteModel:
    def __init__(self, name: str, endpoint: Endpoint, dialect: Dialect) -> None:
        self.name = name
        self.secrets = endpoint.secrets
        self._endpoint = endpoint
        self._dialect = dialect
        self._audience = Audience(name)

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        """Make one call. Cancellation closes the connection, which stops the server's work.

        Only the server knows that it takes no images, or that a signature has gone stale, and the same
        history would be refused for ever. So what it objects to is left out, and the request sent again.
        """
        dialect = self._dialect
        audience = evolve(self._audience, tools=bool(request.tools))
        body = await self._body(request, audience)

        while True:
            draft = Draft(request.tools, on_text)
            try:
                url, headers = dialect.url(audience), dialect.headers(audience)
                await self._endpoint.post(url, headers, body, dialect.reader(draft))
                break
            except Rejection as rejection:
                audience, body = await self._plainer(request, audience, body, rejection)

        # What a server demands holds for every session. What it made of one history does not.
        self._audience = evolve(
            audience,
            thinking=True,
            images=MAX_ATTACHMENTS,
            documents=MAX_ATTACHMENTS,
            checks_binding=audience.checks_binding and audience.thinking,
        )
        return draft.reply()

    async def _body(self, request: ModelRequest, audience: Audience) -> bytes:
        if len(request.messages) <= MOST_MESSAGES_ON_THE_LOOP:
            return self._dialect.body(request, audience)
        return await trio.to_thread.run_sync(self._dialect.body, request, audience, abandon_on_cancel=True)

    async def _plainer(
        self, request: ModelRequest, audience: Audience, refused: bytes, rejection: Rejection
    ) -> tuple[Audience, bytes]:
        if rejection.status == 404 and not ABOUT_THE_REQUEST.search(rejection.detail):
            versioned = evolve(audience, versioned=True)
            if self._dialect.url(versioned) != self._dialect.url(audience):
                return versioned, refused

        for concession in _concessions(audience, rejection.detail):
            body = await self._body(request, concession)
            if body != refused:
                logger.warning("Asking %s again, without what it objected to. %s", self.name, rejection)
                return concession, body

        raise rejection


def _concessions(audience: Audience, objection: str) -> Iterator[Audience]:
    """Each takes something away and none gives it back, so asking again comes to an end."""
    if "stream_options" in objection:
        yield evolve(audience, stream_options=False)
    if "Encrypted content is not supported" in objection:
        yield evolve(audience, sealed_reasoning=False)
    if ABOUT_TEXT_PARTS.search(objection):
        yield evolve(audience, text_parts=False)
    if ABOUT_TURNS.search(objection):
        yield evolve(audience, alternating=True)
    if ABOUT_CALL_IDS.search(objection):
        yield evolve(audience, call_id=MISTRAL_CALL_ID)
    if "bound to a different conversation" in objection:
        yield evolve(audience, checks_binding=True)
    if ABOUT_THINKING.search(objection):
        yield evolve(audience, thinking=False)

    # A server that lists the parts it takes names images when it objects to a document.
    if ABOUT_DOCUMENTS.search(objection):
        yield from (evolve(audience, documents=min(audience.documents, most)) for most in FEWER_ATTACHMENTS)
    if ABOUT_IMAGES.search(objection):
        yield from (evolve(audience, images=min(audience.images, most)) for most in FEWER_ATTACHMENTS)
