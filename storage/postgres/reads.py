"""Reads from one session. Small ones go in groups, and a large one says how large it is."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from psycopg import ClientCursor

from turnkeep.storage.postgres.server import Connection

MAX_SMALL_BYTES = 200_000

Read = tuple[str, Sequence[Any]]
"""A query and its values. It names its one column that can be large `content`."""

# The length of a stored value is known without reading it.
_IF_SMALL = f"""
    WITH found AS MATERIALIZED ({{query}})
    SELECT size, found.*
    FROM (SELECT sum(octet_length(content)) AS size, count(*) AS count FROM found) AS total
    LEFT JOIN found ON coalesce(size, 0) <= {MAX_SMALL_BYTES} WHERE count > 0
"""


def read_small(connection: Connection, reads: Sequence[Read]) -> list[list[Any] | int]:
    """For each read its rows, in the order of their first column, or else their size in bytes."""
    cursor = ClientCursor(connection)
    cursor.execute(";".join(cursor.mogrify(_IF_SMALL.format(query=query), values) for query, values in reads))

    results: list[list[Any] | int] = []
    for _ in reads:
        rows = cursor.fetchall()
        size = (rows[0][0] or 0) if rows else 0
        results.append(size if size > MAX_SMALL_BYTES else in_order([row[1:] for row in rows]))
        cursor.nextset()

    return results


def in_order(rows: list[Any]) -> list[Any]:
    return sorted(rows, key=itemgetter(0))
