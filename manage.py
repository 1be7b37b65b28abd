#!/usr/bin/env python
"""The same as the `agentseek-api` command."""

from agentseek.process.cli import main

if __name__ == "__main__":
    main()
