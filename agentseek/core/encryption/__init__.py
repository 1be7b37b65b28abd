"""Encryption at rest. `sealing` is the one module that encrypts, and `keyring` has its keys."""
