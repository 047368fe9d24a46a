"""What the runtime asks of a chat platform."""

from typing import Protocol

from turnkeep.actors.api.runtime import Runtime
from turnkeep.actors.contracts.replies import Carrier


class Channel(Carrier, Protocol):
    """Has a `name`, `deliver`s replies, and brings messages in."""

    async def serve(self, runtime: Runtime) -> None:
        """Bring messages in until cancelled. Confirm each to the platform only after `send` returns."""
