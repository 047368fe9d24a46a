"""Finds the entries of a policy that decide for no tool."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches

from turnkeep.actors.contracts.agent import entry_matches
from turnkeep.actors.contracts.tool import Policy, Tool, names_of
from turnkeep.actors.kernel.logs import log

WILDCARD = re.compile(r"[*?[]")


class PolicyAudit:
    """Finds entries that match no tool, since each leaves the tool that was meant without its restriction.

    Two tools that share a name are found too, since no entry can tell them apart.
    """

    def __init__(self, policies: Mapping[str, Mapping[str, Policy]], known: Collection[str]) -> None:
        """`policies` are keyed by where they were written. `known` names the tools that are not from MCP."""
        self._policies = policies
        self._known = known
        self._reported: list[str] = []

    def replace(self, other: "PolicyAudit") -> None:
        self._policies, self._known = other._policies, other._known

    def mistakes(self, mcp_tools: Sequence[Tool], awaited: Collection[str]) -> Iterator[str]:
        """An entry that may be for one of the `awaited` servers is judged when its tools are known."""
        for name, count in Counter([*self._known, *(tool.spec.name for tool in mcp_tools)]).items():
            if count > 1:
                yield f"{count} tools are named {name!r}, and only one is offered. Rename its MCP server."

        names = [*self._known, *(name for tool in mcp_tools for name in names_of(tool))]
        candidates = [*names, *(f"{server}__*" for server in awaited)]
        for place, policy in self._policies.items():
            for entry, choice in policy.items():
                if not entry_matches(entry, names) and not any(_may_match(entry, each) for each in awaited):
                    typed = WILDCARD.sub("", entry[:100]).lower().replace("-", "_")
                    nearest = get_close_matches(typed, candidates, n=1, cutoff=0)
                    advice = f"The nearest name is {nearest[0]!r}." if nearest else "There are no tools."
                    yield f"{place}: {entry!r} = {choice!r} matches no tool, so it has no effect. {advice}"

    def report(self, mcp_tools: Sequence[Tool], awaited: Collection[str]) -> None:
        """Log what is newly wrong, as an error, which is all that a terminal chat shows by default."""
        found = list(self.mistakes(mcp_tools, awaited))
        for mistake in found:
            if mistake not in self._reported:
                log.error("%s", mistake)
        self._reported = found


def _may_match(entry: str, server: str) -> bool:
    start, prefix = WILDCARD.split(entry)[0], f"{server}__"
    return start.startswith(prefix) or (start != entry and prefix.startswith(start))
