"""The `[telegram]` table of the configuration."""

import re
from urllib.parse import urlsplit

from attrs import field, frozen


def _as_tuple(ids: tuple[int, ...] | list[int]) -> tuple[int, ...]:
    return tuple(ids) if isinstance(ids, list | set | frozenset) else ids


@frozen(kw_only=True)
class TelegramSettings:
    """Who may talk to a bot, and how it answers."""

    allow: tuple[int, ...] = field(default=(), converter=_as_tuple)
    """The ids of the users and chats that may talk to the bot. By default, nobody may."""
    base_url: str = "https://api.telegram.org"
    """Requests go to `BASE_URL/botTOKEN/METHOD`."""
    agent: str = "main"
    """Session keys start with `agent:AGENT:telegram:`. Give each bot on one store its own."""
    require_mention: bool = True
    """In a group, answer only a mention, a reply to the bot or a command."""
    stream: bool = True
    """Show a reply while it is written, by editing a draft."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.allow, tuple) or any(type(id) is not int for id in self.allow):
            raise ValueError(
                f"allow is {self.allow!r}. List numeric user or chat ids, such as [12345]. "
                "The bot tells its id to anyone whom it refuses."
            )
        if not _is_web_address(self.base_url):
            raise ValueError('base_url is not a web address. Write one like "https://api.telegram.org".')
        if not re.fullmatch(r"[\w-]{1,64}", self.agent):
            raise ValueError(f"agent is {self.agent!r}. Use up to 64 letters, digits, - and _.")


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and not url.query
    except ValueError:
        return False
