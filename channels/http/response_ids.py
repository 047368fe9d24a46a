"""A response's id says where in the store it is, so no table of responses is kept."""

import base64
import json

from attrs import astuple, frozen

from turnkeep.channels.http.exchange import dumps
from turnkeep.channels.http.problems import Problem

LONGEST = 20_000


@frozen
class ResponseId:
    """A response is a turn, or the part of one between two pauses for approvals."""

    key: str
    turn_id: str
    model: str
    after_approval: str = ""

    def __str__(self) -> str:
        return "resp_" + base64.urlsafe_b64encode(dumps(astuple(self)).encode()).decode().rstrip("=")


def read_response_id(text: str) -> ResponseId:
    try:
        parts = json.loads(base64.urlsafe_b64decode(text.removeprefix("resp_")[:LONGEST] + "=="))
    except (ValueError, RecursionError):
        parts = None

    match parts:
        case [str(key), str(turn_id), str(model), str(after_approval)]:
            return ResponseId(key, turn_id, model, after_approval)
    raise Problem("NOT_FOUND", f"There is no response {text[:100]!r}.")
