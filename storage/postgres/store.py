"""The store contract on PostgreSQL. Every statement is a transaction of its own."""

import secrets
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from turnkeep.storage.abilities import Page
from turnkeep.storage.contract import Claim, Commit, Row, Snapshot, StoreError, StoreUnavailable
from turnkeep.storage.formats import FORMAT_VERSION
from turnkeep.storage.keys import decode, encode, key_range
from turnkeep.storage.postgres import listener, schema
from turnkeep.storage.postgres.commits import Committer
from turnkeep.storage.postgres.pool import Pool
from turnkeep.storage.postgres.server import Server, parse_url
from turnkeep.storage.refusals import check_broadcast, never_claimed, opened_read_only
from turnkeep.storage.words import query_terms

GENERAL_CONNECTIONS = 4
MAX_RENEWALS_IN_A_STATEMENT = 1_000
MIN_RENEWAL_SECONDS = 2.0

_LAST_SEQ = 2**63 - 1
_SESSION = "(SELECT id FROM turnkeep.sessions WHERE key = %s)"
_RENEW = """
    WITH held AS (
        SELECT * FROM unnest(%s::bytea[], %s::bigint[]) WITH ORDINALITY AS held (key, epoch, ordinal)
    ), renewed AS (
        UPDATE turnkeep.leases AS lease SET ends = clock_timestamp() + make_interval(secs => %s)
        FROM held WHERE lease.key = held.key AND lease.epoch = held.epoch AND owner = %s RETURNING ordinal
    )
    SELECT array(SELECT ordinal FROM held EXCEPT SELECT ordinal FROM renewed)
"""
_DUE = """
    SELECT key, due_at FROM turnkeep.sessions WHERE due_at IS NOT NULL
    AND NOT EXISTS (SELECT FROM turnkeep.leases WHERE leases.key = sessions.key AND ends > now())
    ORDER BY due_at LIMIT %s
"""
# A body's length is known without reading it. Rows past the bound come without theirs.
_READ = f"""
    SELECT seq, generation, at, kind,
        CASE WHEN sum(octet_length(body)) OVER (ORDER BY seq {{direction}} ROWS UNBOUNDED PRECEDING)
            - octet_length(body) <= %s THEN body END
    FROM (
        SELECT seq, generation, at, kind, body FROM turnkeep.log
        WHERE session = {_SESSION} AND seq > %s AND seq < %s AND (%s IS NULL OR kind = %s)
        ORDER BY seq {{direction}} LIMIT %s
    ) AS page ORDER BY seq
"""
_SEARCH = """
    SELECT {columns} FROM turnkeep.log JOIN turnkeep.sessions ON id = session
    WHERE terms @> %s::text[] AND key >= %s AND key < %s {in_session} ORDER BY at DESC, seq DESC LIMIT %s
"""


@asynccontextmanager
async def open_postgres(url: str, *, read_only: bool, lease: float) -> AsyncIterator["PostgresStore"]:
    server = parse_url(url) if read_only else parse_url(url, schema.GATEWAY_APPLICATION)
    store = PostgresStore(server, read_only, lease)
    try:
        await store.prepare()
        yield store
    finally:
        store.close()


class PostgresStore:
    """One gateway's handle. Renewals have a connection to themselves, so no other work can delay them."""

    def __init__(self, server: Server, read_only: bool, lease: float) -> None:
        self.lease = lease
        self._server = server
        self._read_only = read_only
        self._name = secrets.token_hex(8)
        self._general = Pool(server, GENERAL_CONNECTIONS)
        self._committer = Committer(server)
        self._broadcasts = Pool(server, 1)
        # A dead connection must be replaced while the leases still last.
        self._renewals = Pool(server, 1, timeout=max(lease / 3, MIN_RENEWAL_SECONDS))

    async def prepare(self) -> None:
        step = schema.require_store if self._read_only else schema.upgrade
        await self._general.run(partial(step, self._server))

    def close(self) -> None:
        for pool in (self._general, self._committer.pool, self._broadcasts, self._renewals):
            pool.close()

    async def claim(self, key: str) -> Claim | None:
        statement = "SELECT * FROM turnkeep.claim(%s, %s, %s, %s)"
        found = await self._write(statement, encode(key), self._name, self.lease, FORMAT_VERSION)
        if not found:
            return None

        epoch, revision, state, has_mail = found[0]
        if state is None and revision and (snapshot := await self.snapshot(key)):
            state = snapshot.state
        return Claim(epoch, revision, state, has_mail)

    async def commit(self, commit: Commit) -> None:
        self._require_writable()
        await self._committer.commit(commit)

    async def renew(self, epochs: Mapping[str, int]) -> Collection[str]:
        self._require_writable()
        held = list(epochs.items())
        lost = []
        for start in range(0, len(held), MAX_RENEWALS_IN_A_STATEMENT):
            batch = held[start : start + MAX_RENEWALS_IN_A_STATEMENT]
            values = [encode(key) for key, _ in batch], [epoch for _, epoch in batch], self.lease, self._name
            [(ordinals,)] = await self._renewals.fetch(_RENEW, *values, writing=True)
            lost += [batch[ordinal - 1][0] for ordinal in ordinals]

        return lost

    async def release(self, key: str, epoch: int) -> None:
        await self._write("SELECT turnkeep.release(%s, %s)", encode(key), epoch)

    async def due(self, limit: int) -> Sequence[tuple[str, float]]:
        return [(decode(key), at) for key, at in await self._general.fetch(_DUE, limit)]

    async def post(self, key: str, body: str) -> int:
        found = await self._write("SELECT turnkeep.post(%s, %s, %s)", encode(key), body, FORMAT_VERSION)
        if not found:
            raise never_claimed(key)
        return int(found[0][0])

    async def inbox(self, key: str, limit: int) -> Sequence[tuple[int, str]]:
        query = """
            SELECT number, body FROM turnkeep.sessions JOIN turnkeep.inbox ON session = id
            WHERE key = %s AND number > answered ORDER BY number LIMIT %s
        """
        return await self._general.fetch(query, encode(key), limit)

    async def answer(self, key: str, number: int) -> str | None:
        query = f"SELECT answer FROM turnkeep.inbox WHERE session = {_SESSION} AND number = %s"
        found = await self._general.fetch(query, encode(key), number)
        return found[0][0] if found else None

    async def snapshot(self, key: str) -> Snapshot | None:
        query = "SELECT state FROM turnkeep.sessions WHERE key = %s AND revision > 0"
        found = await self._general.fetch(query, encode(key))
        return Snapshot(key, found[0][0]) if found else None

    async def sessions(
        self, *, prefix: str = "", after: str | None = None, limit: int, waking: bool = False
    ) -> Sequence[Snapshot]:
        wanted = "listed AND due_at IS NOT NULL AND wake_at IS NOT NULL" if waking else "listed"
        query = f"""
            SELECT key, state FROM turnkeep.sessions WHERE key >= %s AND key < %s AND {wanted}
            ORDER BY key LIMIT %s
        """
        found = await self._general.fetch(query, *key_range(prefix, after), limit)
        return [Snapshot(decode(key), state) for key, state in found]

    async def read(
        self,
        key: str,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int,
        kind: str | None = None,
        newest: bool = False,
    ) -> Sequence[Row]:
        page, _ = await self.read_within(
            key, after=after, before=before, limit=limit, kind=kind, newest=newest, most_bytes=sys.maxsize
        )
        return page

    async def read_within(
        self,
        key: str,
        *,
        after: int,
        before: int | None,
        limit: int,
        kind: str | None,
        newest: bool,
        most_bytes: int,
    ) -> Page:
        query = _READ.format(direction="DESC" if newest else "ASC")
        end = _LAST_SEQ if before is None else before
        values = max(most_bytes, 0), encode(key), after, end, kind, kind, max(limit, 0)
        found = await self._general.fetch(query, *values)
        page = [Row(*row) for row in found if row[-1] is not None]
        return page, len(page) < len(found)

    async def marks(self, key: str, names: Collection[str]) -> Mapping[str, str]:
        query = f"""
            SELECT name, value FROM turnkeep.marks WHERE session = {_SESSION}
            AND sha256(name) = ANY (array(SELECT sha256(unnest(%s::bytea[]))))
        """
        found = await self._general.fetch(query, encode(key), [encode(name) for name in names])
        return {decode(name): value for name, value in found}

    async def search(
        self, words: str, *, key: str | None = None, prefix: str = "", limit: int
    ) -> Sequence[tuple[str, Row]]:
        found = await self._find("key, seq, generation, at, kind, body", words, key, prefix, limit)
        return [(decode(name), Row(*row)) for name, *row in found]

    async def search_within(
        self, words: str, *, key: str | None, prefix: str, limit: int
    ) -> Sequence[tuple[str, int]]:
        return [(decode(name), seq) for name, seq in await self._find("key, seq", words, key, prefix, limit)]

    async def broadcast(self, payload: str) -> None:
        self._require_writable()
        check_broadcast(payload)
        try:
            await self._broadcasts.fetch("SELECT pg_notify(%s, %s)", listener.CHANNEL, self._name + payload)
        except StoreError as error:
            # A frozen listener can fill the server's queue. That is temporary, though its error code is not.
            raise StoreUnavailable(str(error)) from None

    async def listen(self, receive: Callable[[str], None]) -> None:
        def unless_own(signed: str) -> None:
            if not signed.startswith(self._name):
                receive(signed[len(self._name) :])

        await listener.listen(self._server.for_listening(), unless_own)

    async def _find(self, columns: str, words: str, key: str | None, prefix: str, limit: int) -> list[Any]:
        terms = schema.stored_terms(query_terms(words))
        if not terms:
            return []

        query = _SEARCH.format(columns=columns, in_session="" if key is None else "AND key = %s")
        session = () if key is None else (encode(key),)
        return await self._general.fetch(query, terms, *key_range(prefix), *session, max(limit, 0))

    async def _write(self, statement: str, *values: Any) -> list[Any]:
        self._require_writable()
        return await self._general.fetch(statement, *values, writing=True)

    def _require_writable(self) -> None:
        if self._read_only:
            raise opened_read_only(self._server.place)
