"""Every change of a run's row. Only usage is written elsewhere, along with a run's spans.

`transitions` has the table of the changes that exist, and names the module that makes each.

Whoever locks rows takes them in this order, so that no two transactions wait for each other:
idempotency keys, assistants, threads by id, those threads' runs, then crons and checkpoints. A
claim locks a run without its thread, and so skips a locked row instead of waiting for it. A child's
usage is added to its ancestors' rows out of this order, but only by the writer, which gives way.
"""
