"""One effect: `agentseek.once` and `agentseek.idempotency_key`."""
