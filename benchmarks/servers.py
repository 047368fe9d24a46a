"""Servers in processes of their own, which end with their block."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

READY = "listening on "
STOP_SECONDS = 30

TOKEN = secrets.token_hex(16)


@dataclass(frozen=True)
class Server:
    url: str
    pid: int

    def cpu_ms(self) -> float:
        """What all its threads have used so far, in user and system time. It needs Linux."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") * 1000


def gateway(folder: Path, config: str) -> AbstractContextManager[Server]:
    """`turnkeep serve`, which lets in whoever has `TOKEN`."""
    path = folder / "turnkeep.toml"
    path.write_text(config)
    return server("turnkeep", "serve", f"--config={path}", "--port=0", TURNKEEP_TOKEN=TOKEN)


@contextmanager
def server(module: str, *arguments: str, **variables: str) -> Iterator[Server]:
    """The module prints its URL when it is ready."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next((line for line in process.stdout or () if line.startswith(READY)), None)
            if line is None:
                raise RuntimeError(f"{module} ended before it listened.")
            yield Server(line.removeprefix(READY).strip(), process.pid)
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            finally:
                process.kill()
