"""The pages of threads and of their checkpoints."""
