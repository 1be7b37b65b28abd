"""An assistant: its graph, its versions, and how those compare."""
