"""Text as search terms. Every store splits text here, so a search finds the same messages on all of them.

The terms are stored: a change to these rules is a change of format.
"""

import json
import re
import unicodedata
from functools import cache

from turnkeep.storage.contract import StoreError

SEARCHABLE_KIND = "message"

MAX_INDEXED_CHARACTERS = 1_000_000
"""Only this much of one message can be found."""

MAX_QUERY_CHARACTERS = 10_000

MAX_TERM_CHARACTERS = 64
"""A longer word counts as several, which keeps each term within what a database can index."""

# Splitting at spaces takes half the time of a pattern.
_ALL_ELSE_AS_SPACES = bytes(code if bytes([code]).isalnum() else ord(" ") for code in range(256))
_ESCAPES = re.compile(r'(?:\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})+')

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where a space does not end each word.
_UNSPACED = (
    r"\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff"
    r"\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
)
# Python's \w leaves out the vowel signs of Indic scripts.
_SPACED = rf"[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]"
_WORD = rf"([{_UNSPACED}]+)|((?:{_SPACED}){{1,{MAX_TERM_CHARACTERS}}})"

# Accents, and the optional vowel points of Hebrew and Arabic.
_ACCENTS = r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]"
_STROKED_LETTERS = str.maketrans("øłđ\N{LATIN SMALL LETTER DOTLESS I}", "oldi")

# These patterns take milliseconds to compile, and ASCII text never needs them.
_compiled = cache(re.compile)


def message_terms(body: str) -> set[str]:
    """The terms under which a message's body is found."""
    return _terms(_text_of(body)[:MAX_INDEXED_CHARACTERS])


def query_terms(words: str) -> set[str]:
    """The terms that a message must hold, all of them. With none, nothing is found."""
    if len(words) > MAX_QUERY_CHARACTERS:
        raise StoreError(f"A search is at most {MAX_QUERY_CHARACTERS:,} characters. Use fewer words.")

    return _terms(words)


def _text_of(body: str) -> str:
    try:
        blocks = json.loads(body)["content"]
        texts = [
            block.get("text") or _unescaped(block.get("arguments"))
            for block in blocks
            if isinstance(block, dict)
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""

    return " ".join(text for text in texts if isinstance(text, str))


def _unescaped(arguments: object) -> object:
    """A tool call's JSON, which may not parse. An escape must not join the word that follows it."""
    if not isinstance(arguments, str):
        return None
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), arguments)


def _terms(text: str) -> set[str]:
    if text.isascii():
        return _ascii_terms(text)

    terms: set[str] = set()
    for unspaced, word in _compiled(_WORD).findall(_fold(text)):
        if word:
            terms.add(word)
        else:
            # Without a dictionary, single characters and neighbouring pairs stand in for words.
            terms.update(unspaced)
            terms.update(unspaced[start : start + 2] for start in range(len(unspaced) - 1))

    return terms


def _ascii_terms(text: str) -> set[str]:
    words = set(text.lower().encode().translate(_ALL_ELSE_AS_SPACES).decode().split())
    for word in [word for word in words if len(word) > MAX_TERM_CHARACTERS]:
        words.remove(word)
        starts = range(0, len(word), MAX_TERM_CHARACTERS)
        words.update(word[start : start + MAX_TERM_CHARACTERS] for start in starts)
    return words


def _fold(text: str) -> str:
    plain = _compiled(_ACCENTS).sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", plain).translate(_STROKED_LETTERS)
