"""Tool names and call ids that every provider accepts, mapped the same way each time."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from turnkeep.actors.contracts.model import TOOL_NAME

FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")

# Anthropic limits the characters, and OpenAI the length.
CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
# Not "|", with which a transcript joins two ids into one that no server made.
OWN_CALL_ID = re.compile(r"[A-Za-z0-9_.:+/=#@-]+")
ANY_CALL_ID = re.compile(".*", re.DOTALL)
MISTRAL_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")


def wire_name(name: str) -> str:
    if TOOL_NAME.fullmatch(name):
        return name
    return f"{FORBIDDEN.sub('_', name)[:54]}_{digest(name)}"


def digest(text: str) -> str:
    """Nine letters and digits, which even Mistral's templates take as a call id."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:9]


class CallIds:
    """Gives each call of one request its own id, which depends only on the calls before it."""

    def __init__(self, allowed: re.Pattern[str]) -> None:
        self._allowed = allowed
        self._taken: set[str] = set()
        self._replacements: Counter[str] = Counter()

    def take(self, stored: str, allowed: re.Pattern[str] | None = None) -> str:
        id = stored
        while id in self._taken or not (allowed or self._allowed).fullmatch(id):
            self._replacements[stored] += 1
            id = digest(f"{self._replacements[stored]} {stored}")

        self._taken.add(id)
        return id

    def release(self, ids: Iterable[str]) -> None:
        self._taken.difference_update(ids)

    def copy(self) -> "CallIds":
        ids = CallIds(self._allowed)
        ids._taken, ids._replacements = self._taken.copy(), self._replacements.copy()
        return ids
