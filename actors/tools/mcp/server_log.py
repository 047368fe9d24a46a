"""The log's lines about one server, which the server cannot make long or many."""

import logging
import math

import trio
from mcp import types

from turnkeep.actors.contracts.secrets import Secrets

logger = logging.getLogger(__name__)

LONGEST_LINE = 2000
MOST_DISTINCT_LINES = 5000
MESSAGES_IN_A_MINUTE = 100

LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "notice": logging.INFO}
"""Any other is a warning: a server's error is none of the runtime's."""


class ServerLog:
    def __init__(self, server: str, secrets: Secrets) -> None:
        self._server = server
        self._secrets = secrets
        self._made: set[int] = set()
        self._minute_started = -math.inf
        self._messages = 0

    def once(self, level: int, text: str) -> None:
        """`text` continues a sentence that starts with the server's name."""
        if hash(text) not in self._made and len(self._made) < MOST_DISTINCT_LINES:
            self._made.add(hash(text))
            self._log(level, text)

    def relay(self, message: types.LoggingMessageNotificationParams) -> None:
        level = LEVELS.get(message.level, logging.WARNING)
        if not logger.isEnabledFor(level):
            return
        if trio.current_time() - self._minute_started >= 60:
            self._minute_started, self._messages = trio.current_time(), 0

        self._messages += 1
        if self._messages <= MESSAGES_IN_A_MINUTE:
            source = f"{message.logger}: " if message.logger else ""
            self._log(level, f"logs ({message.level}): {source}{message.data}")
        elif self._messages == MESSAGES_IN_A_MINUTE + 1:
            self._log(
                logging.WARNING, f"logs over {MESSAGES_IN_A_MINUTE} messages a minute. The rest are dropped."
            )

    def _log(self, level: int, text: str) -> None:
        line = self._secrets.scrub(text)[:LONGEST_LINE]
        escaped = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
        logger.log(level, "The MCP server %s %s", self._server, escaped)
