"""`backup` and `migrate`: a whole store is copied in one transaction, then read back and compared.

Both functions block. From async code, call them in a thread.
"""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator

from attrs import frozen

from turnkeep.storage.contract import StoreError
from turnkeep.storage.integrity import MAX_PROBLEMS, damaged_state
from turnkeep.storage.locations import MEMORY, Location, is_postgres, open_tables, sqlite_path
from turnkeep.storage.sqlite.tables import sqlite_tables
from turnkeep.storage.tables import Record, Tables, tables_of


@frozen
class Copied:
    sessions: int
    """Every key in the store: deleted sessions and named leases count too."""
    entries: int
    damaged: tuple[str, ...] = ()
    """A line for each of the first 100 sessions whose state cannot be read. They are copied as they are."""


def backup(source: Location, destination: Location) -> Copied:
    """Copy one moment of a store, which may be serving, into a new SQLite file.

    The file is a store itself, and appears only when it is whole. It keeps the source's format, so the
    version that wrote the source can open it.
    """
    if is_postgres(destination) or destination == MEMORY:
        raise StoreError("A backup is a file. To copy a store into PostgreSQL, migrate it.")

    path = sqlite_path(destination)
    # SQLite would replay a WAL that another store left under this name.
    for taken in filter(os.path.lexists, (path, f"{path}-wal")):
        raise StoreError(f"{taken} already exists. It was not changed. Name a new file for the backup.")

    with open_tables(source, "shared") as original:
        try:
            return _copy_to_new_file(original, path)
        except OSError as error:
            raise StoreError(
                f"Cannot write the backup {path}: {error.strerror}. Check its folder."
            ) from error


def migrate(source: Location, target: Location) -> Copied:
    """Copy a store that no gateway is using into an empty one, of either kind. The source stays as it is.

    The target gets the current format.
    """
    if source == target:
        raise StoreError("The source and the target are the same store. Name a new one as the target.")

    with open_tables(source, "exclusive") as original, open_tables(target, "fill") as copy:
        return _copy(original, copy)


def _copy_to_new_file(original: Tables, path: str) -> Copied:
    folder, name = os.path.split(path)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-backup-", dir=folder) as partial:
        unfinished = os.path.join(partial, name)
        with sqlite_tables(unfinished, "fill", original.format) as copy:
            copied = _copy(original, copy)

        # Closing moves the WAL into the file. On a full disk SQLite leaves the WAL, and reports no error.
        if os.path.exists(f"{unfinished}-wal"):
            raise StoreError(f"The backup {path} could not be finished. Make room on its disk.")
        os.rename(unfinished, path)

    _flush_folder(folder)
    return copied


def _copy(original: Tables, copy: Tables) -> Copied:
    counts = {}
    for table in tables_of(original.format):
        sent, stored = _Checksum(), _Checksum()
        copy.write(table, sent.watch(original.read(table)))
        counts[table] = sum(1 for _ in stored.watch(copy.read(table)))
        if sent.value() != stored.value():
            raise StoreError(f"The copy of the table {table} differs from its source, so nothing was kept.")

    damaged = filter(None, map(damaged_state, copy.read("sessions")))
    return Copied(counts["sessions"], counts["log"], tuple(list(damaged)[:MAX_PROBLEMS]))


class _Checksum:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            for value in record:
                if isinstance(value, str):
                    self._hash.update(b"%d:" % len(value))
                    self._hash.update(value.encode())
                else:
                    # SQLite has no booleans, and no negative zero in a column.
                    self._hash.update(b"%a," % (value + 0 if isinstance(value, bool | float) else value,))
            yield record

    def value(self) -> bytes:
        return self._hash.digest()


def _flush_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
