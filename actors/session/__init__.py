"""One session, with no I/O: `step(state, mail, now)` gives the next state and what to write.

Each subject has a file with its part of the state, its requests and reports, and its rules. It ends with a
`SUBJECT`, which says which rule takes which mail. `subjects.py` lists them all. A rule changes a `Draft`.
A subject's state inherits that of the subjects whose rules it calls, so calls point only one way.
"""
