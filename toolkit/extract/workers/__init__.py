"""Processes for work that would hold up the event loop, or that hostile input could crash."""
