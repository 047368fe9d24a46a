"""Recognising, creating and connecting to a store's file, and saying what went wrong with it."""

import errno
import os
import sqlite3
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from turnkeep.storage.contract import OutcomeUnknown, StoreError, StoreUnavailable
from turnkeep.storage.descriptors import descriptor_shortage
from turnkeep.storage.formats import check_format
from turnkeep.storage.refusals import no_store_yet
from turnkeep.storage.sqlite.lock import gateway_lock
from turnkeep.storage.sqlite.schema import APPLICATION_ID

OLDEST_SQLITE = (3, 35)
BUSY_SECONDS = 5.0
"""How long to wait for another program that has the file locked."""

KEPT_WAL_BYTES = 8 * 2**20

PROBE_BYTES = 2**16

_SMALLEST_DATABASE_BYTES = 512
_PASSING = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PROTOCOL,
)


@contextmanager
def open_writer(path: str) -> Iterator[sqlite3.Connection]:
    """The one connection that may change a store, under the gateway's lock. Creates a missing file."""
    with explained(path):
        # A file that is refused gets no lock file beside it.
        if holds_store(path) and not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)

        with gateway_lock(path):
            is_new = not holds_store(path)
            if not os.path.exists(path):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            elif is_new:
                # A mounted file may belong to another user, who has then chosen its mode.
                with suppress(PermissionError):
                    os.chmod(path, 0o600)

            with closing(_connect(path, "mode=rw")) as connection:
                _configure_writer(connection)
                yield connection


def connect_reader(path: str, *, busy_seconds: float = BUSY_SECONDS) -> sqlite3.Connection:
    # On read-only media SQLite cannot make the files that it shares with a writer, and there is no writer.
    is_immutable = not os.path.exists(f"{path}-wal") and not os.access(os.path.dirname(path), os.W_OK)
    return _connect(path, "immutable=1" if is_immutable else "mode=ro", busy_seconds)


def require_store(path: str) -> None:
    with explained(path):
        if not holds_store(path):
            raise no_store_yet(path)


def require_room(path: str) -> None:
    """A write alone proves too little: on a full disk it can still reuse a part of the WAL."""
    with explained(path), tempfile.TemporaryFile(dir=os.path.dirname(path)) as file:
        file.write(bytes(PROBE_BYTES))


def holds_store(path: str) -> bool:
    """True for a store that we can read, False if there is nothing yet. Refuses anything else, untouched."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return False

    if stat.S_ISDIR(status.st_mode):
        raise StoreError(f"{path} is a directory. Name a file for the store, such as {path}/state.db.")
    if not stat.S_ISREG(status.st_mode) or 0 < status.st_size < _SMALLEST_DATABASE_BYTES:
        raise _no_store(path)
    if not os.access(path, os.R_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    # Even a read-only connection leaves files beside a database; an immutable one leaves none.
    with closing(_connect(path, "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1")) as connection:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()

    if application == APPLICATION_ID and version > 0:
        check_format(version, path)
        return True
    if application or version or tables:
        raise _no_store(path)
    return False


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Raise the faults of SQLite and of the file system as the contract's errors."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise explain(error, path) from error


def explain(error: Exception, path: str) -> StoreError:
    if isinstance(error, OSError):
        kind = (
            StoreUnavailable
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE)
            else StoreError
        )
        return kind(f"Cannot use the store {path}: {error.strerror}. Check the file and its folder.")

    code = getattr(error, "sqlite_errorcode", 0)
    family = code & 0xFF
    if family == sqlite3.SQLITE_NOTADB:
        return _no_store(path)
    if family == sqlite3.SQLITE_CORRUPT:
        return StoreError(f"The store {path} is damaged ({error}). Restore it from a backup.")
    if family == sqlite3.SQLITE_IOERR and code not in (sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_READ):
        # Such as a failed fsync: the commit is whole in the WAL, and a restart may find it there.
        return OutcomeUnknown(f"The disk did not confirm an operation on the store {path} ({error}).")
    if family == sqlite3.SQLITE_CANTOPEN and (shortage := descriptor_shortage()):
        return StoreUnavailable(f"The store {path} is unavailable: {shortage}")
    if family in _PASSING:
        return StoreUnavailable(f"The store {path} is unavailable: {error}.")
    return StoreError(f"The store {path} refused an operation: {error}.")


def _no_store(path: str) -> StoreError:
    return StoreError(
        f"{path} is not a turnkeep store. It was not changed. Choose another path for the store."
    )


def _connect(path: str, options: str, busy_seconds: float = BUSY_SECONDS) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}. Use one with SQLite 3.35 or later."
        )

    return sqlite3.connect(
        f"{Path(path).as_uri()}?{options}",
        uri=True,
        timeout=busy_seconds,
        isolation_level=None,
        check_same_thread=False,
    )


def _configure_writer(connection: sqlite3.Connection) -> None:
    connection.executescript(
        f"""
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;  -- On macOS, a plain fsync stops at the drive's cache.
        PRAGMA journal_size_limit = {KEPT_WAL_BYTES};
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        """
    )
