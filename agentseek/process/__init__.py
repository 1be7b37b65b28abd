"""Starting, running and stopping a process: `serve`, `runworker`, `dev`, or a host's server."""
