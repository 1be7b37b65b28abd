"""What each model call and tool call was sent, and what it gave back. No client may read this.

The `recorder` takes `snapshots` of the calls, and adds them to a thread's newest volume (`volumes`)
as `pages`. `reading` opens a call again, and `deletion` keeps later calls whole when earlier go.
"""
