"""What a user can tap: an approval's buttons, and the command menu."""

from turnkeep.actors.contracts.approvals import Decision
from turnkeep.channels.telegram.api import Json

LABELS: dict[Decision, str] = {"allow-once": "Allow", "allow-always": "Allow until /new", "deny": "Deny"}
OUTCOMES: dict[Decision, str] = {
    "allow-once": "Allowed.",
    "allow-always": "Allowed until /new.",
    "deny": "Denied.",
}

MENU = {
    "stop": "Stop the run and drop the messages that wait",
    "status": "Show what this session is doing",
    "new": "Start a new conversation",
    "reset": "The same as /new",
    "undo": "Take back the last turn",
    "compact": "Summarise the conversation to make room",
    "queue": "Choose what a message does during a run",
    "model": "Show or switch the model",
    "schedules": "List, add or remove schedules",
    "jobs": "List, read or end background jobs",
    "approve": "Allow a tool call",
    "deny": "Refuse a tool call",
    "help": "List these commands",
}


def approval_buttons(approval_id: str) -> Json | None:
    row = [{"text": label, "callback_data": f"{choice} {approval_id}"} for choice, label in LABELS.items()]
    return {"inline_keyboard": [row]} if approval_id else None


def read_button(data: str) -> tuple[Decision, str] | None:
    """The decision, and the approval's id."""
    choice, _, approval_id = data.partition(" ")
    return next(((decision, approval_id) for decision in LABELS if decision == choice and approval_id), None)
