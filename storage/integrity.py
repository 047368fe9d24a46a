"""Reading a whole store, to find what a disk or another program has done to it."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from turnkeep.storage.contract import StoreError, StoreUnavailable
from turnkeep.storage.locations import Location, open_tables
from turnkeep.storage.tables import Record, Tables

MAX_PROBLEMS = 100


def check_integrity(location: Location) -> list[str]:
    """One line for each of the first 100 problems; none for a sound store. It blocks, and changes nothing.

    It works beside a live gateway. A store that cannot be opened at all raises `StoreError`.
    """
    problems: list[str] = []
    with open_tables(location, "shared") as tables:
        try:
            problems.extend(islice(_problems(tables), MAX_PROBLEMS))
        except StoreUnavailable:
            raise
        except StoreError as error:
            problems.append(str(error))

    return problems


def damaged_state(session: Record) -> str | None:
    """The problem with a record of `sessions`, if it has one."""
    _, key, _, revision, *_, state = session
    return f"{_name(key)}: its state is not JSON." if revision and not _is_json(state) else None


def _name(key: object) -> str:
    return f"Session {key.decode(errors='replace') if isinstance(key, bytes) else key!r}"


def _problems(tables: Tables) -> Iterator[str]:
    yield from tables.damage()

    names = {}
    cursors = {}
    for record in tables.read("sessions"):
        number, key, *_, posted, answered, _ = record
        names[number] = _name(key)
        if posted > answered:
            cursors[number] = range(answered + 1, posted + 1)
        if problem := damaged_state(record):
            yield problem

    yield from _log_problems(tables, names)

    for session, _, _, value in tables.read("marks"):
        if not _is_json(value):
            yield f"{names.get(session, 'A missing session')}: a mark is not JSON."

    waiting = Counter(
        session for session, number, *_ in tables.read("inbox") if number in cursors.get(session, ())
    )
    for session, unanswered in cursors.items():
        if waiting[session] != len(unanswered):
            yield f"{names[session]}: its inbox has {waiting[session]} of {len(unanswered)} unanswered posts."


def _log_problems(tables: Tables, names: dict[int, str]) -> Iterator[str]:
    last_session, last_seq = None, 0
    for session, seq, _, _, _, body in tables.read("log"):
        name = names.get(session, f"Session number {session}")
        if session != last_session and session not in names:
            yield f"{name} is missing, but its entries remain."
        if session == last_session and seq != last_seq + 1:
            yield f"{name}: entries are missing between {last_seq} and {seq}."
        if not _is_json(body):
            yield f"{name}: entry {seq} is not JSON."

        last_session, last_seq = session, seq


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return False
    return True
