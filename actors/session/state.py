"""A session's snapshot: all that it needs to carry on, and nothing that grows with its history."""

from attrs import define, frozen

from turnkeep.actors.session.resets import ResetsState


@define(slots=False, kw_only=True)
class DraftState(ResetsState):
    """Every subject's fields, while rules change them."""


@frozen(slots=False, kw_only=True)
class State(ResetsState):
    """The same, between two steps."""
