"""One request, one run: a request that is sent again with its `Idempotency-Key` gets the same."""
