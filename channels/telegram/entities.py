"""Markdown as messages that Telegram takes: text with entities, so that there is no markup to break."""

import re
from collections import Counter
from collections.abc import Iterator

import trio
from attrs import frozen

from turnkeep.channels.telegram import limits
from turnkeep.channels.telegram.api import Json

# The converter drops what looks like HTML. It reads `$HOME/$USER` as a formula, `a || b || c` as a spoiler,
# and `2*3*4` and `__init__` as emphasis. Noncharacters of the same size stand in for those signs meanwhile.
STAND_INS = str.maketrans("<$|*_", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4")
SIGNS = {stand_in: sign for sign, stand_in in STAND_INS.items()}
MISREAD = re.compile(
    r"\\.|(<(?!https?://)|\$|\|\|+|(?<=[^\W_])\*+(?=[^\W_])|\b__[a-z]\w*__\b)", re.DOTALL | re.ASCII
)
UNSENDABLE = re.compile("[\0\ud800-\udfff\ufdd0-\ufdd4]")

# The markup that is made of letters or digits: an item's number, a tick, a character's name.
SPELLED_MARKUP = re.compile(r"^[ \t>]*\d+[.)]|\[[xX]\]|&#?\w+;", re.MULTILINE)

BREAKS = ("\n\n", "\n", " ")
SMALLEST_PART = 100


@frozen
class Part:
    """One message."""

    text: str
    entities: tuple[Json, ...] = ()

    def plain(self) -> "Part":
        """Without formatting. The links follow the text, so that none is lost."""
        links = (entity["url"] for entity in self.entities if "url" in entity)
        return Part(head("\n".join([self.text, *links]), limits.MESSAGE_UNITS))

    def between(self, before: str = "", after: str = "") -> "Part":
        shift = units(before)
        entities = tuple(entity | {"offset": entity["offset"] + shift} for entity in self.entities)
        return Part(before + self.text + after, entities)

    def parameters(self) -> Json:
        # With a preview, Telegram would fetch any address that a model can be talked into writing.
        return {
            "text": self.text,
            "entities": list(self.entities) or None,
            "link_preview_options": {"is_disabled": True},
        }


def units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def head(text: str, most: int) -> str:
    """As much as fits into so many UTF-16 code units, without half a character."""
    return sendable(text[:most]).encode("utf-16-le")[: 2 * most].decode("utf-16-le", "ignore")


def sendable(text: str) -> str:
    return UNSENDABLE.sub("\ufffd", text)


async def render(markdown: str) -> list[Part]:
    """The same text always gives the same parts, which is what lets a later attempt skip some."""
    return await trio.to_thread.run_sync(parts_of, markdown, abandon_on_cancel=True)


def parts_of(markdown: str) -> list[Part]:
    markdown = sendable(markdown)
    return list(_split(_convert(markdown))) or list(_split(Part(markdown)))


def _convert(markdown: str) -> Part:
    if len(markdown) > limits.FORMATTED_CHARACTERS:
        return Part(markdown)

    from telegramify_markdown import convert

    guarded = MISREAD.sub(lambda found: found[1].translate(STAND_INS) if found[1] else found[0], markdown)
    try:
        text, found = convert(guarded, latex_escape=False)
    except Exception:
        # A reply must not stay in the outbox because its formatting fails.
        return Part(markdown)

    entities = (
        {name: value.translate(SIGNS) if isinstance(value, str) else value for name, value in fields.items()}
        for fields in (entity.to_dict() for entity in found)
    )
    converted = Part(text.translate(SIGNS), tuple(entities))
    return converted if _says_all(converted, markdown) else Part(markdown)


def _says_all(part: Part, markdown: str) -> bool:
    """Markdown hides some text, such as a table's spare cells, or what looks like a link's definition."""
    beside = (entity.get("url", "") + entity.get("language", "") for entity in part.entities)
    lost = Counter(SPELLED_MARKUP.sub("", markdown)) - Counter(part.text + "".join(beside))
    return not any(map(str.isalnum, lost))


def _split(whole: Part) -> Iterator[Part]:
    start = offset = 0
    entities = whole.entities
    while start < len(whole.text):
        room = limits.PART_UNITS
        near = tuple(entity for entity in entities if entity["offset"] < offset + room)
        while True:
            text = _cut(whole.text, start, room)
            part = Part(text, _clip(near, offset, offset + units(text.rstrip())))
            if _fits(part) or room <= SMALLEST_PART:
                break
            room = room * 3 // 4

        if text.strip():
            yield Part(text.rstrip(), part.entities)
        start, offset = start + len(text), offset + units(text)
        entities = tuple(entity for entity in entities if entity["offset"] + entity["length"] > offset)


def _cut(text: str, start: int, room: int) -> str:
    """Up to the last paragraph, line or word that ends in the second half of the room."""
    window = head(text[start : start + room], room)
    if start + len(window) < len(text):
        for separator in BREAKS:
            if (position := window.rfind(separator)) >= len(window) // 2:
                return window[: position + len(separator)]
    return window


def _clip(entities: tuple[Json, ...], start: int, end: int) -> tuple[Json, ...]:
    """An entity that crosses a cut, such as a code block, goes on in the next part."""
    clipped = []
    for entity in entities:
        first, last = max(entity["offset"], start), min(entity["offset"] + entity["length"], end)
        if first < last:
            clipped.append(entity | {"offset": first - start, "length": last - first})
    return tuple(clipped)


def _fits(part: Part) -> bool:
    """Also as plain text."""
    links = sum(units(entity["url"]) + 1 for entity in part.entities if "url" in entity)
    return len(part.entities) <= limits.ENTITIES and units(part.text) + links <= limits.PART_UNITS
