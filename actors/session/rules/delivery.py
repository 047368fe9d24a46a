"""The outbox: replies leave in order for each address, and stay until they are taken or refused."""

from collections.abc import Iterable

from turnkeep.actors import limits
from turnkeep.actors.channel import Route
from turnkeep.actors.conversation import Message
from turnkeep.actors.session.copies import evolve
from turnkeep.actors.session.draft import Draft, replaced, without
from turnkeep.actors.session.reports import DeliveryEnded, PartDelivered
from turnkeep.actors.session.rules.backoff import backoff
from turnkeep.actors.session.state import Delivery, Undeliverable


def send(
    draft: Draft,
    message: Message,
    routes: Iterable[Route | None],
    files: tuple[int, ...] = (),
    *,
    with_earlier: bool = False,
) -> None:
    """Queue a message once for each address."""
    addresses = {(route.channel, route.address): route for route in routes if route}
    for route in addresses.values():
        draft.outbox += (Delivery(message.seq, route, draft.now, files, with_earlier=with_earlier),)


def start(draft: Draft) -> None:
    taken = set()
    for delivery in draft.outbox:
        address = (delivery.route.channel, delivery.route.address)
        if address not in taken and not delivery.ticket and delivery.retry_at <= draft.now:
            _change(draft, delivery, evolve(delivery, ticket=draft.new_ticket()))
        taken.add(address)


def part_delivered(draft: Draft, report: PartDelivered) -> None:
    if delivery := _find(draft, report.ticket):
        _change(draft, delivery, evolve(delivery, progress=report.progress, resend=False, failures=0))


def ended(draft: Draft, report: DeliveryEnded) -> None:
    delivery = _find(draft, report.ticket)
    if delivery is None:
        return

    if report.outcome == "sent":
        draft.outbox = without(draft.outbox, delivery)
    elif report.outcome == "refused" or draft.now - delivery.at > limits.DELIVERY_PATIENCE:
        _give_up(draft, delivery, report.problem)
    else:
        failures = delivery.failures + 1
        waiting = evolve(
            delivery,
            ticket=0,
            failures=failures,
            retry_at=draft.now + backoff(draft, failures, report.retry_after),
            resend=delivery.resend or report.outcome == "unknown",
            problem=report.problem,
        )
        _change(draft, delivery, waiting)


def interrupt(draft: Draft) -> None:
    """A send that was in flight may have arrived."""
    draft.outbox = tuple(
        evolve(delivery, ticket=0, resend=True) if delivery.ticket else delivery for delivery in draft.outbox
    )


def _give_up(draft: Draft, delivery: Delivery, reason: str) -> None:
    draft.outbox = without(draft.outbox, delivery)
    record = Undeliverable(delivery.seq, delivery.route, draft.now, reason)
    draft.undeliverable = (*draft.undeliverable, record)[-limits.UNDELIVERABLE_SHOWN :]
    draft.note("undeliverable", f"Message {delivery.seq} cannot reach {delivery.route.channel}: {reason}")


def _find(draft: Draft, ticket: int) -> Delivery | None:
    return next((delivery for delivery in draft.outbox if delivery.ticket == ticket), None)


def _change(draft: Draft, old: Delivery, new: Delivery) -> None:
    draft.outbox = replaced(draft.outbox, old, new)
