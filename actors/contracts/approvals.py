"""Approvals, as those who answer them see them."""

from typing import Literal

from attrs import frozen

Decision = Literal["allow-once", "allow-always", "deny"]


@frozen
class Approval:
    """A tool call that waits for someone to allow it."""

    id: str
    session_key: str
    """The session whose call it is: this one, or one of its subagents."""
    tool: str
    arguments: str
    """The exact JSON that the tool will get."""
    expires: float
    """A Unix time. If nobody has answered by then, the call is not run."""
