"""Every change of a run's row. Only its `usage` is written elsewhere, along with its spans.

`transitions` has the table of the changes that exist, and names the module that makes each.

Whoever locks rows takes them in this order, so that no two transactions wait for each other:
idempotency keys, assistants, threads by id, those threads' runs, then crons and checkpoints. A
claim locks a run without its thread, and so skips a locked row instead of waiting for it.
"""
