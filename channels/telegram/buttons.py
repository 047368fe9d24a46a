"""An approval's buttons."""

from turnkeep.actors.contracts.approvals import Decision
from turnkeep.channels.telegram.api import Json

LABELS: dict[Decision, str] = {"allow-once": "Allow", "allow-always": "Allow until /new", "deny": "Deny"}
OUTCOMES: dict[Decision, str] = {
    "allow-once": "Allowed.",
    "allow-always": "Allowed until /new.",
    "deny": "Denied.",
}


def approval_buttons(approval_id: str) -> Json | None:
    row = [{"text": label, "callback_data": f"{choice} {approval_id}"} for choice, label in LABELS.items()]
    return {"inline_keyboard": [row]} if approval_id else None


def read_button(data: str) -> tuple[Decision, str] | None:
    """The decision, and the approval's id."""
    choice, _, approval_id = data.partition(" ")
    return next(((decision, approval_id) for decision in LABELS if decision == choice and approval_id), None)
