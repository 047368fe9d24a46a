"""The gateway's side of the control channel.

`listener` accepts a socket and serves pages, and `asgi` passes other HTTP requests to `channels.http`.
A WebSocket goes to `connection`, which checks the token.
`dispatch` then gives each request to its function in `handlers`, and `subscriptions` sends the events.
"""
