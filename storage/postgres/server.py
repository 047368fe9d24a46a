"""Where the database is, how to connect to it, and how to report its errors without its password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any
from urllib.parse import unquote

import psycopg
from attrs import evolve, field, frozen
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from turnkeep.storage.contract import OutcomeUnknown, StoreError, StoreUnavailable

Connection = psycopg.Connection[tuple[Any, ...]]

# The URL may override these. They notice a server that vanished without closing its connections.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
_LISTEN_PARAMETER = re.compile(r"listen_(host|port|dbname)=(.*)")

# Connection, rollback, resources, locks, shutdown, system; and a primary that has become a standby.
_PASSING_STATES = ("08", "40", "53", "55", "57", "58", "25006")


@frozen
class Server:
    parameters: dict[str, Any] = field(repr=False)
    listen_overrides: dict[str, str]
    _host_order: dict[str, str] = field(factory=dict, init=False, eq=False)

    @property
    def place(self) -> str:
        host, port, database = (self.parameters.get(name, "") for name in ("host", "port", "dbname"))
        return f"postgresql://{host}{':' if port else ''}{port}/{database}"

    def for_listening(self) -> "Server":
        return evolve(self, parameters={**self.parameters, **self.listen_overrides})

    def connect(self) -> Connection:
        """A connection that keeps no state on the server, so it works through a transaction pooler.

        Its cursors send a statement as one message. With bound parameters it would be several, and a gateway
        that froze before the last one would keep its locks.
        """
        with self.explained():
            connection = psycopg.connect(
                make_conninfo(**self.parameters | self._host_order),
                autocommit=True,
                client_encoding="UTF8",
                cursor_factory=psycopg.ClientCursor,
                prepare_threshold=None,
            )

        # A pooler may pass on notifications that others asked for, and psycopg would keep them all.
        connection.add_notify_handler(lambda notification: None)
        self._try_first(connection.info.host, connection.info.port)
        return connection

    @contextmanager
    def explained(self, *, writing: bool = False) -> Iterator[None]:
        """Raise psycopg's errors as the contract's. The originals carry the password, so they are dropped."""
        try:
            yield
        except psycopg.Error as error:
            raise self._explain(error, writing) from None

    def unavailable(self, cause: str, *, may_have_landed: bool) -> StoreUnavailable:
        if may_have_landed:
            return OutcomeUnknown(f"The store {self.place} did not confirm a write: {cause}")
        return StoreUnavailable(f"The store {self.place} is unavailable: {cause}")

    def _try_first(self, host: str, port: int) -> None:
        """Put the host that answered first in the list: a renewal cannot wait for a dead one to time out."""
        hosts, ports = (self.parameters.get(name, "").split(",") for name in ("host", "port"))
        if len(hosts) == 1 or "hostaddr" in self.parameters:
            return

        # One port may stand for all.
        pairs = sorted(zip(hosts, cycle(ports)), key=lambda pair: pair not in [(host, str(port)), (host, "")])
        self._host_order.update(
            host=",".join(pair[0] for pair in pairs), port=",".join(pair[1] for pair in pairs)
        )

    def _explain(self, error: psycopg.Error, writing: bool) -> StoreError:
        cause = " ".join((error.diag.message_primary or str(error)).split())
        if password := self.parameters.get("password"):
            cause = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", cause)

        state = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
        if not state.startswith(_PASSING_STATES):
            return StoreError(f"The store {self.place} refused an operation: {cause}")

        was_rolled_back = error.diag.severity_nonlocalized == "ERROR" and not state.startswith("08")
        return self.unavailable(cause, may_have_landed=writing and not was_rolled_back)


def parse_url(url: str, application: str = "turnkeep") -> Server:
    """Read a libpq URL, which may also have `listen_host`, `listen_port` and `listen_dbname`."""
    # As for libpq, the credentials end at the first @, unless a slash comes before it.
    parts = re.fullmatch(r"(\w+://(?:[^@/]*@)?[^?@]*)(?:\?(.*))?", url.strip())
    if parts is None or "\0" in url:
        raise _malformed()

    kept, listen_overrides = [], {}
    for parameter in (parts[2] or "").split("&"):
        if override := _LISTEN_PARAMETER.fullmatch(parameter):
            listen_overrides[override[1]] = unquote(override[2])
        else:
            kept.append(parameter)

    try:
        given = conninfo_to_dict(f"{parts[1]}?{'&'.join(kept)}")
    except (psycopg.Error, UnicodeError):
        raise _malformed() from None

    if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        raise _malformed()
    return Server({**_DEFAULTS, "application_name": application, **given}, listen_overrides)


def _malformed() -> StoreError:
    # Any part of a URL that was misread may be part of its password.
    return StoreError(
        "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, use only "
        "libpq's parameters after a ?, and percent-encode any @ / ? % or space in the password."
    )
