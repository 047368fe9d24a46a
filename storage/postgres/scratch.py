"""A throwaway PostgreSQL server on a loopback port, for drills and tests. Every call blocks."""

import glob
import itertools
import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnkeep.storage.contract import StoreError
from turnkeep.storage.locations import require_psycopg

_USUAL_FOLDERS = (
    f"{glob.escape(sys.prefix)}/bin",
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/conda/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)


class PostgresMissing(StoreError):
    """This machine has no PostgreSQL server to start."""


@contextmanager
def scratch_postgres() -> Iterator["ScratchPostgres"]:
    """Start a server in a temporary folder. Both are gone after the block."""
    require_psycopg()
    programs = find_programs()
    with tempfile.TemporaryDirectory(prefix="turnkeep-postgres-") as folder:
        server = ScratchPostgres(programs, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


def find_programs() -> Path:
    """The folder with the server's programs: the first on PATH, or else the newest in a usual place."""
    folders = os.get_exec_path()
    if conda := os.environ.get("CONDA_PREFIX"):
        folders.append(f"{conda}/bin")
    for pattern in _USUAL_FOLDERS:
        folders += sorted(
            glob.glob(pattern), key=lambda path: [-int(part) for part in re.findall(r"\d+", path)]
        )

    for folder in folders:
        if all(shutil.which(name, path=folder) for name in ("initdb", "pg_ctl", "postgres")):
            return Path(folder).absolute()

    raise PostgresMissing(
        "No PostgreSQL server was found. Install one (`apt install postgresql`, `brew install postgresql`, "
        "or conda-forge's `postgresql`), or put the folder with its `initdb` on PATH."
    )


class ScratchPostgres:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.port = _free_port()
        self._programs = programs
        self._folder = folder
        self._password = secrets.token_hex(16)
        self._numbers = itertools.count(1)
        self._account = _unprivileged_account() if os.geteuid() == 0 else None
        self._initialise()

    @property
    def url(self) -> str:
        return self._url("postgres")

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        from turnkeep.storage.postgres.server import parse_url

        name = f"scratch{next(self._numbers)}"
        with parse_url(self.url).connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def start(self) -> None:
        """Return once the server accepts connections."""
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=server.log", "-o", options)

    def stop(self) -> None:
        """Stop as a crash would, with no checkpoint."""
        if (self._folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=immediate")

    def restart(self) -> None:
        self.stop()
        self.start()

    def _url(self, database: str) -> str:
        return f"postgresql://turnkeep:{self._password}@127.0.0.1:{self.port}/{database}"

    def _initialise(self) -> None:
        # Other users of the machine can reach the port, so the server asks for a password.
        password_file = self._folder / "password"
        password_file.write_text(self._password)
        if self._account:
            for path in (password_file, self._folder):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)

        options = "--username=turnkeep --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale"
        self._run("initdb", "--pgdata=data", "--no-sync", *options.split())

    def _run(self, program: str, *arguments: str) -> None:
        account = self._account
        finished = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._folder,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
        )
        if finished.returncode:
            log = self._folder / "server.log"
            details = log.read_text(errors="replace")[-1_000:] if log.exists() else ""
            raise StoreError(f"PostgreSQL's {program} failed: {finished.stderr}{details}".strip())


def _unprivileged_account() -> pwd.struct_passwd:
    """PostgreSQL refuses to run as root."""
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
