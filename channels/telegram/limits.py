"""Telegram's bounds, and this channel's own limits and time-outs."""

from attrs import frozen

# Telegram's. Text is measured in UTF-16 code units.
MESSAGE_UNITS = 4_096
ENTITIES = 100
UPDATES_IN_A_POLL = 100
DOWNLOAD_BYTES = 20 * 1024 * 1024
PHOTO_BYTES = 10 * 1024 * 1024

# Ours.
PART_UNITS = 4_000
"""Leaves room in each message for the "sent again" or "still writing" label."""
FORMATTED_CHARACTERS = 200_000
"""A longer reply goes as plain text, because formatting takes more than linear time."""
DRAFT_CHARACTERS = 4_000
SPLIT_PASTE_UNITS = 2_000
"""A client cuts a long paste at a break in the second half of a message. So a text this long may go on."""
RESPONSE_BYTES = 32 * 1024 * 1024
NESTING = 200
"""Of the JSON of a message."""
REMEMBERED_MESSAGES = 10_000
"""For this many, an edit that changes nothing is recognised and skipped."""
DOWNLOAD_ATTEMPTS = 3
CHATS_AT_ONCE = 16
REFUSALS_AT_ONCE = 100
"""Strangers who are answered within `Timing.refusal`."""


@frozen(kw_only=True)
class Timing:
    """In seconds. Only tests have a reason to change these."""

    poll: int = 25
    request: float = 30.0
    transfer: float = 120.0
    """For a request that carries a file."""
    courtesy: float = 10.0
    """For what no outbox keeps: a draft, the typing indicator."""
    answer: float = 120.0
    """How long a short answer is tried, while its update stays unconfirmed."""
    retry: float = 1.0
    conflict: float = 60.0
    """The poll of a process that died lingers for about half of this."""
    patience: float = 10.0
    """How long one session may keep updates unconfirmed, if the store itself works."""
    look_ahead: float = 1.0
    """Between polls while an update is slow to take in."""

    gather: float = 0.5
    """The pause after which an album or a split paste is taken to be whole."""
    hold: float = 1.0
    """How long its session then waits for a late part."""
    refusal: float = 600.0
    """Between two refusals to the same stranger."""

    # With bursts of three, these keep to 1 a second in a chat, 20 a minute in a group and 30 a second in all.
    direct_message: float = 1.0
    group_message: float = 3.6
    any_message: float = 0.04
    typing: float = 4.0
    draft: float = 1.0
    attempt: float = 60.0
    """After this, a long reply goes on in a new attempt, well within the outbox's deadline."""
