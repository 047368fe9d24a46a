"""Runs durable actors. It knows nothing of chat.

The supervisor claims a key in the store and starts an actor for it. The actor takes a batch from its mailbox,
passes each item to its behaviour's `step`, commits the result, and only then answers the senders and starts
the effects that the new state wants. `behaviour.py` is all that the layers above have to supply.
"""
