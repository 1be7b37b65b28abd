"""The routes that start, follow and stop runs."""
