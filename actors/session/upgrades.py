"""States of earlier formats, brought up to date as they are read. The next commit stores the new form."""

from typing import Any


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    # Format 1 called requests to other sessions posts, and kept the tool loop and its calls in the run.
    _move(state, "posts", state, "peer_requests")

    run = state.get("run")
    if run and "loop" not in run:
        run["loop"] = {"type": "tool_loop"}
        for name in ("ticket", "since", "steps", "tokens", "tries"):
            _move(run, name, run["loop"], name)
        for name in ("calls", "files"):
            _move(run, name, state, name)
        _move(run, "admission", run, "solo_resume")

        for call in state.get("calls", ()):
            if expires := call.pop("approval_expires", None):
                call["waiting"] = {"kind": "approval", "expires": expires}
        if state.get("summary", {}).get("cause") == "overflow":
            state["trial"] = {}
    return state


def _move(source: dict[str, Any], old: str, target: dict[str, Any], new: str) -> None:
    if old in source:
        target[new] = source.pop(old)
