"""Waits: the interrupts that the server answers, at a deadline or when an event comes.

A graph opens one with a call of `public`. The run's ending saves it as a row, in `recording`.
`waking` later creates an ordinary resume under the thread's lock, so the checks that every answer
passes settle each race. A thread that never waits costs no query.
"""
