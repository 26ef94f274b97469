"""The search tool: its parameters, and its results as data and as text."""
