"""The frames that the server sends on one connection."""

from turnkeep.channels.control.pipe import Pipe
from turnkeep.channels.control.protocol.events import Event
from turnkeep.channels.control.protocol.frames import RequestId, event_frame, response_frame


class Outlet:
    def __init__(self, pipe: Pipe) -> None:
        self.room = pipe.room
        self._pipe = pipe
        self._events = 0

    def respond(self, id: RequestId, result: object) -> None:
        self._pipe.send_text(response_frame(id, result))

    def emit(self, event: Event) -> None:
        """The challenge has the number 0, so the events of an open connection count from 1."""
        self._pipe.send_text(event_frame(event, self._events))
        self._events += 1
