"""Listing sessions by topic and by their last commit."""

import heapq
import math
from collections.abc import Iterable
from typing import Any

from attrs import frozen

from turnkeep.storage.contract import NO_TOPICS, Topic
from turnkeep.storage.keys import encode, key_range

MAX_SORTED_SESSIONS = 5_000
"""With fewer keys under a prefix, sorting them by time is quicker than finding them among all."""


@frozen
class Listed:
    key: str
    state: str
    at: float
    """The time of its last commit."""


@frozen(kw_only=True)
class Listing:
    """Asks for one page of the listed sessions."""

    limit: int
    prefix: str = ""
    part: str = ""
    """Keeps the keys that hold this text, with ASCII letters in either case."""
    topics: Topic = NO_TOPICS
    """Keeps the sessions that have any of these. With none, all are kept."""
    recent: bool = False
    """Order by time and then key, both downwards. Otherwise by key, upwards."""
    after: str | None = None
    after_at: float = math.inf
    """The key and the time that ended the page before. The time counts only if `recent`."""

    def admits(self, key: str, at: float, topics: Topic) -> bool:
        if not key.startswith(self.prefix) or (self.topics and not self.topics & topics):
            return False
        if encode(self.part).lower() not in encode(key).lower():
            return False
        if self.after is None:
            return True
        return (at, key) < (self.after_at, self.after) if self.recent else key > self.after

    def page(self, admitted: Iterable[Listed]) -> list[Listed]:
        if self.recent:
            return heapq.nlargest(self.limit, admitted, key=lambda each: (each.at, each.key))
        return heapq.nsmallest(self.limit, admitted, key=lambda each: each.key)


def as_query(listing: Listing, *, walk_keys: bool, holds_part: str) -> tuple[str, dict[str, Any]]:
    """SQL for both databases, with `{schema}` and each `{value}` left to fill in, and the values.

    `walk_keys` starts from the index of keys, which is the shorter way if few have the prefix.
    `holds_part` is the database's test that `key`, in lower case, holds the bytes `{part}`.
    """
    order = first_order = "at DESC, key DESC" if listing.recent else "key"
    scope = "key >= {start} AND key < {end}"
    if listing.part:
        scope += f" AND {holds_part}"
    if listing.recent:
        scope += " AND (at, key) < ({after_at}, {after})"

    if listing.topics:
        # Each flag has an index, whose condition must be repeated exactly.
        sources = [f"{{schema}}directory WHERE topics & {flag:d} = {flag:d} AND" for flag in listing.topics]
        # The sum keeps a database from walking through all sessions by time instead.
        scope, first_order = scope.replace("(at,", "(at + 0,"), order.replace("at ", "at + 0 ")
    elif walk_keys or not listing.recent:
        joined = "SELECT session, sessions.key, at FROM {schema}sessions CROSS JOIN {schema}directory"
        sources = [f"({joined} WHERE session = id) AS keyed WHERE"]
    else:
        # The index of times has the sessions with open turns apart from the others.
        sources = [f"{{schema}}directory WHERE topics & {Topic.TURNS:d} = {has} AND" for has in (0, 1)]

    first = f"{scope} ORDER BY {first_order} LIMIT {{limit}}"
    pages = " UNION ".join(
        f"SELECT * FROM (SELECT session, key, at FROM {each} {first}) AS part" for each in sources
    )
    query = f"""
        SELECT key, (SELECT state FROM {{schema}}sessions WHERE id = session), at
        FROM ({pages} ORDER BY {order} LIMIT {{limit}}) AS page ORDER BY {order}
    """
    start, end = key_range(listing.prefix, None if listing.recent else listing.after)
    return query, {
        "start": start,
        "end": end,
        "part": encode(listing.part).lower(),
        "after": encode(listing.after or ""),
        "after_at": math.inf if listing.after is None else listing.after_at,
        "limit": max(listing.limit, 0),
    }
