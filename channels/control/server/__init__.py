"""The gateway's side of the control channel.

`listener` accepts a socket and answers plain HTTP. A WebSocket goes to `connection`, which checks the token.
`dispatch` then gives each request to its function in `handlers`, and `subscriptions` sends the events.
"""
