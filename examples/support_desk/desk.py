"""The agents of a support desk that serves two shops."""

import logging
import os
from decimal import Decimal
from functools import cache
from typing import Annotated

from pydantic import Field

import turnkeep
from turnkeep.hooks import ApprovalEvent, ContextEvent

log = logging.getLogger("desk")

SHOPS = {
    "books": {"greeting": "You work for a bookshop.", "free_refunds": Decimal(20), "tokens": 200_000},
    "bikes": {"greeting": "You work for a bike shop.", "free_refunds": Decimal(0), "tokens": 50_000},
}


@turnkeep.tool(repeatable=True)
def to_billing() -> turnkeep.HandOff:
    """Hand the customer to the agent that can refund and replace orders."""
    return turnkeep.HandOff("billing")


def refund_policy(arguments, context: turnkeep.ToolContext):
    """Small refunds need nobody. The shop is in the metadata, which the model cannot change."""
    is_small = Decimal(str(arguments["amount"])) <= SHOPS[context.metadata["shop"]]["free_refunds"]
    return "allow" if is_small else "ask"


@turnkeep.tool(policy=refund_policy)
def refund(order: int, amount: Annotated[Decimal, Field(gt=0)], context: turnkeep.ToolContext) -> str:
    """Pay money back to the customer."""
    # A payment provider would be called here, with context.call_id as its idempotency key.
    return f"Refunded {amount} for order {order} to {context.metadata['customer']}."


@turnkeep.tool
def replace(order: int, context: turnkeep.ToolContext) -> turnkeep.Wait:
    """Have the warehouse send an order again, and wait until it has left."""
    log.info("Warehouse: send order %d, and report as %s %s", order, context.session_key, context.call_id)
    return turnkeep.Wait(timeout=7 * 86_400)


def approval_requested(event: ApprovalEvent) -> None:
    log.info(
        "Staff of %s: please look at %s in %s", event.metadata["shop"], event.approval.id, event.session_key
    )


def before_model_call(event: ContextEvent) -> None:
    if event.session_usage.total >= SHOPS[event.metadata["shop"]]["tokens"]:
        raise turnkeep.StopRun("This conversation has grown too long for me. Please ask for a person.")


@cache
def agent_of(shop: str, name: str) -> turnkeep.Agent:
    return turnkeep.Agent(
        name=name,
        model=os.environ.get(f"{shop.upper()}_MODEL", "demo"),
        instructions=SHOPS[shop]["greeting"],
        tools={"triage": [to_billing], "billing": [refund, replace]}[name],
        hooks=[approval_requested, before_model_call],
    )


def choose(key: str, name: str | None) -> turnkeep.Agent:
    return agent_of(key.partition(":")[0], name or "triage")
