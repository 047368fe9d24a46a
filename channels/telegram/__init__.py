"""A Telegram bot, on the Bot API.

In: `poller` fetches updates, `updates` reads them, and `intake` stores them.
Out: `channel` sends each reply through `chats`, and `drafts` shows it while it is written.
"""

import logging

log = logging.getLogger("turnkeep.telegram")
