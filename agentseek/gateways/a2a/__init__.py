"""The Agent2Agent protocol. Each assistant is an agent."""
