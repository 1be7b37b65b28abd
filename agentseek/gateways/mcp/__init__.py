"""The Model Context Protocol. Each assistant is a tool."""
