"""Policies that are functions."""

from collections.abc import Mapping
from typing import Any, get_args

from turnkeep.actors.contracts.tool import Policy, ToolContext, Verdict
from turnkeep.actors.tools.user_functions import call

STRICTNESS: tuple[Verdict, ...] = get_args(Verdict)


async def verdict_of(policy: Policy, arguments: Mapping[str, Any], context: ToolContext) -> Verdict:
    verdict: Verdict = await call(policy, arguments, context) if callable(policy) else policy
    if verdict not in STRICTNESS:
        raise TypeError(f"a policy returns one of {', '.join(STRICTNESS)}, not {verdict!r}")
    return verdict


def stricter(first: Policy, second: Policy) -> Policy:
    if isinstance(first, str) and isinstance(second, str):
        return max(first, second, key=STRICTNESS.index)

    async def decide(arguments: Mapping[str, Any], context: ToolContext) -> Verdict:
        verdicts = [await verdict_of(policy, arguments, context) for policy in (first, second)]
        return max(verdicts, key=STRICTNESS.index)

    return "deny" if "deny" in (first, second) else decide
