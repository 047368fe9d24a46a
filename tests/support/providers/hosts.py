"""Lets a fake stand in for a provider's own host, without a socket."""

import httpx2

from turnkeep.actors.models.endpoint import Endpoint

ROUTES = ("/chat/completions", "/responses", "/messages")


def route_to(monkeypatch, *fakes):
    """Each model call goes to the fake that has its route. Returns the addresses that are asked."""
    urls = []

    def answer(request):
        urls.append(str(request.url))
        route = next(filter(request.url.path.endswith, ROUTES))
        fake = next((fake for fake in fakes if fake.path.endswith(route)), fakes[0])

        raw = fake.answer(f"/v1{route}", dict(request.headers), request.content)
        return httpx2.Response(raw.status, headers=raw.headers, content=b"".join(raw.chunks))

    async def client(endpoint):
        return httpx2.AsyncClient(transport=httpx2.MockTransport(answer))

    monkeypatch.setattr(Endpoint, "_client", client)
    return urls
