"""Pure decisions with no I/O: which tools, which domains, how much."""
