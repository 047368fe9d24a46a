"""Lets a fake stand in for a provider's own host, without a socket."""

import httpx2

from turnkeep.actors.models.connections import Connection

ROUTES = ("/chat/completions", "/responses", "/messages")


def route_to(monkeypatch, *fakes):
    """Each model call goes to the fake that has its route. Returns the addresses that are asked."""
    urls = []

    async def send(connection, request, idle_timeout):
        urls.append(str(request.url))
        route = next(filter(request.url.path.endswith, ROUTES))
        fake = next((fake for fake in fakes if fake.path.endswith(route)), fakes[0])

        raw = fake.answer(f"/v1{route}", dict(request.headers), request.content)
        return httpx2.Response(raw.status, headers=raw.headers, content=b"".join(raw.chunks))

    monkeypatch.setattr(Connection, "send", send)
    return urls
