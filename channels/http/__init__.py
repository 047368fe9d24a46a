"""The HTTP routes, as one ASGI app that runs on trio.

`app` finds a request's route and its caller. `rpc` passes it to the control channel's handlers. The three
chat protocols (`responses`, `completions`, `ai_sdk`) each read it as a `Prompt`, which `intake` stores as a
turn, and encode what `progress` reads from the log. A connection holds nothing else, so any gateway can
take a turn up again at any time.
"""
