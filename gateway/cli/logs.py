"""The command's log: a line for each record on standard error, as text or JSON, and never with a secret."""

import json
import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from turnkeep.actors.contracts.secrets import Secrets
from turnkeep.channels.terminal.escapes import harmless
from turnkeep.config.schema import Config

IDS = ("session", "turn", "run")

# A chat shows retries and resumed turns by itself.
DEFAULT_LEVELS = {"serve": "info", "chat": "error"}


def log_to_standard_error(config: Config, command: str) -> None:
    table = config.tables.log
    level = logging.getLevelNamesMapping()[(table.level or DEFAULT_LEVELS.get(command, "warning")).upper()]

    # Libraries stay at warnings: their debug output holds whole requests.
    handler = _Handler(config.secrets, as_json=table.format == "json")
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("turnkeep").setLevel(level)


class _Handler(logging.Handler):
    def __init__(self, secrets: Secrets, *, as_json: bool) -> None:
        super().__init__()
        self._secrets = secrets
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        # A log that cannot be written must not stop the gateway. A chat replaces `sys.stderr` while it runs.
        with suppress(OSError):
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._secrets.mask(_message(record))
        ids = {name: self._secrets.scrub(str(value)) for name in IDS if (value := vars(record).get(name))}

        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            return json.dumps({**head, "message": message, **ids})

        # Further lines are indented, so that no text can pass for a record of its own.
        tags = "".join(f" {name}={value!r}" for name, value in ids.items())
        return harmless(f"{time} {record.levelname} {message}{tags}").replace("\n", "\n    ")


def _message(record: logging.LogRecord) -> str:
    try:
        message = record.getMessage()
    except (TypeError, ValueError):
        message = f"{record.msg!r} % {record.args!r}"

    if record.exc_info and record.exc_info[1]:
        message += "\n" + "".join(traceback.format_exception(record.exc_info[1])).rstrip()
    return message
