"""The outbox: telling a URL, and the receivers of signals, that a run has ended."""
