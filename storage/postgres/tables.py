"""A PostgreSQL store as plain records."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from turnkeep.storage.formats import FORMAT_VERSION
from turnkeep.storage.postgres import schema
from turnkeep.storage.postgres.server import Connection, Server, parse_url
from turnkeep.storage.refusals import not_empty
from turnkeep.storage.tables import COLUMNS, Access, Record

_PAGE_RECORDS = 200
_FINISH_FILLING = f"""
    SELECT turnkeep.begin_write({FORMAT_VERSION});
    SELECT setval(pg_get_serial_sequence('turnkeep.sessions', 'id'), max(id)) FROM turnkeep.sessions;
    ANALYZE turnkeep.sessions, turnkeep.log, turnkeep.marks;
    COMMIT
"""


class PostgresTables:
    def __init__(self, server: Server, connection: Connection) -> None:
        self.format = schema.require_store(server, connection)
        self._server = server
        self._connection = connection

    def read(self, table: str) -> Iterator[Record]:
        # Without this, a read error during a copy would be reported under the target's name.
        with self._server.explained(), self._connection.cursor(name=table) as cursor:
            cursor.itersize = _PAGE_RECORDS
            yield from cursor.execute(f"SELECT {COLUMNS[table]} FROM turnkeep.{table} ORDER BY 1, 2")

    def write(self, table: str, records: Iterable[Record]) -> None:
        columns = COLUMNS[table]
        if table == "log":
            columns += ", terms"
            records = ((*start, kind, body, schema.row_terms(kind, body)) for *start, kind, body in records)

        with self._connection.cursor().copy(f"COPY turnkeep.{table} ({columns}) FROM STDIN") as copy:
            for record in records:
                copy.write_row(record)

    def damage(self) -> list[str]:
        """The server checks pages as it reads them. A deeper check needs an administrator's rights."""
        return []


@contextmanager
def postgres_tables(url: str, access: Access) -> Iterator[PostgresTables]:
    server = parse_url(url)
    with server.explained(writing=access == "fill"), closing(server.connect()) as connection:
        if access == "fill":
            _prepare_target(server, connection)
        elif access == "exclusive":
            schema.require_store(server, connection)
            schema.require_unused(server, connection)

        # The transaction lasts as long as the copy, and is idle while the other store works.
        connection.execute(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; "
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
        )
        if access != "shared":
            # Every write starts at this table, so a gateway that starts now can change nothing meanwhile.
            connection.execute("LOCK turnkeep.sessions IN EXCLUSIVE MODE")
        if access == "fill":
            _require_empty(server, connection)
            # Any rows left are named leases, which hold no data.
            connection.execute("DELETE FROM turnkeep.leases; DELETE FROM turnkeep.sessions")

        yield PostgresTables(server, connection)

        if access == "fill":
            connection.execute(_FINISH_FILLING)


def _prepare_target(server: Server, connection: Connection) -> None:
    # The checks come first, so that a store that is refused keeps its format.
    if schema.stored_format(server, connection):
        schema.require_unused(server, connection)
        _require_empty(server, connection)
    schema.upgrade(server, connection)


def _require_empty(server: Server, connection: Connection) -> None:
    if connection.execute(
        "SELECT 1 FROM turnkeep.sessions WHERE revision > 0 OR posted > 0 LIMIT 1"
    ).fetchone():
        raise not_empty(server.place)
